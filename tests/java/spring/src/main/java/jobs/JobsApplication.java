package jobs;

import jakarta.jms.JMSException;
import jakarta.jms.TextMessage;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.messaginghub.pooled.jms.JmsPoolConnectionFactory;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationContext;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.core.JmsTemplate;

/** An ordinary Spring worker. It sends each line of its input as a job, and prints what its listeners receive. */
@SpringBootApplication(proxyBeanMethods = false)
public class JobsApplication {
    private static final String JOBS = "acme.order.prod.jobs";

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
        if (job.startsWith("slow")) {
            Thread.sleep(100);
        }
    }

    @JmsListener(destination = "DLQ." + JOBS, concurrency = "1")
    public void mourn(String job) {
        System.out.println("dead " + job);
    }
}
