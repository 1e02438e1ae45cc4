package jobs;

import jakarta.jms.JMSException;
import jakarta.jms.TextMessage;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.CountDownLatch;
import org.messaginghub.pooled.jms.JmsPoolConnectionFactory;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationContext;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.core.JmsTemplate;

/** An ordinary Spring worker. It sends each line of its input as a job, and prints what its listeners receive. */
@SpringBootApplication(proxyBeanMethods = false)
public class JobsApplication {
    private static final String JOBS = "acme.order.prod.jobs";

    private final CountDownLatch stopping = new CountDownLatch(1);
    /** After a job that says so, every listener stays in its job until the application is stopped. */
    private volatile boolean holding;

    public static void main(String[] args) {
        ApplicationContext context = SpringApplication.run(JobsApplication.class, args);
        JmsTemplate template = context.getBean(JmsTemplate.class);
        if (!(template.getConnectionFactory() instanceof JmsPoolConnectionFactory)) {
            throw new IllegalStateException("connections are not pooled");
        }
        new BufferedReader(new InputStreamReader(System.in)).lines().forEach(job -> {
            template.convertAndSend(JOBS, job);
            System.out.println("sent " + job);
        });
    }

    @JmsListener(destination = JOBS)
    public void work(TextMessage message) throws JMSException, InterruptedException {
        String job = message.getText();
        System.out.println("received " + job + " " + message.getIntProperty("JMSXDeliveryCount"));
        if (job.equals("poison")) {
            throw new IllegalArgumentException("this job always fails");
        }
        if (job.endsWith("-hold")) {
            holding = true;
        }
        if (holding) {
            stopping.await();
        }
        if (job.startsWith("slow")) {
            Thread.sleep(100);
        }
    }

    @EventListener(ContextClosedEvent.class)
    public void stop() {
        stopping.countDown();
    }

    @JmsListener(destination = "DLQ." + JOBS, concurrency = "1")
    public void mourn(String job) {
        System.out.println("dead " + job);
    }
}
