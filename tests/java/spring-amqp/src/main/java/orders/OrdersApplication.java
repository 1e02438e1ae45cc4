package orders;

import com.rabbitmq.client.Channel;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.springframework.amqp.AmqpException;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.DirectExchange;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageProperties;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;

/**
 * An ordinary Spring AMQP service. Each line of its input is a routing key and an order, which it sends until the
 * broker has confirmed it. It prints what its callbacks and listeners are told.
 */
@SpringBootApplication(proxyBeanMethods = false)
public class OrdersApplication {
    private static final String EXCHANGE = "shop";
    private static final String FULL = "full";
    private static final ScheduledExecutorService SENDER = Executors.newSingleThreadScheduledExecutor(work -> {
        Thread thread = new Thread(work);
        thread.setDaemon(true);
        return thread;
    });

    private static final class Order extends CorrelationData {
        final String key;

        Order(String key, String id) {
            super(id);
            this.key = key;
        }
    }

    public static void main(String[] args) {
        RabbitTemplate template = SpringApplication.run(OrdersApplication.class, args).getBean(RabbitTemplate.class);
        template.setReturnsCallback(returned -> System.out.println(String.join(" ", "returned",
                new String(returned.getMessage().getBody()), "" + returned.getReplyCode(), returned.getReplyText(),
                returned.getExchange(), returned.getRoutingKey())));
        template.setConfirmCallback((data, ack, cause) -> {
            Order order = (Order) data;
            String verdict = !ack ? "nacked " : order.getReturned() == null ? "confirmed " : "unrouted ";
            System.out.println(verdict + order.getId());
            if (!ack && !order.key.equals(FULL)) {
                send(template, order.key, order.getId(), 100);
            }
        });
        new BufferedReader(new InputStreamReader(System.in)).lines().map(line -> line.split(" "))
                .forEach(words -> send(template, words[0], words[1], 0));
    }

    private static void send(RabbitTemplate template, String key, String id, long delayMillis) {
        SENDER.schedule(() -> {
            try {
                template.convertAndSend(EXCHANGE, key, id, message -> {
                    message.getMessageProperties().setHeader("x-deduplication-id", id);
                    return message;
                }, new Order(key, id));
            } catch (AmqpException notSent) {
                send(template, key, id, 100);
            }
        }, delayMillis, TimeUnit.MILLISECONDS);
    }

    @Bean
    Declarables topology() {
        DirectExchange exchange = new DirectExchange(EXCHANGE);
        Queue orders = QueueBuilder.durable("orders").quorum().deadLetterExchange("").deadLetterRoutingKey("dead").build();
        Queue full = QueueBuilder.durable(FULL).maxLength(1L).overflow(QueueBuilder.Overflow.rejectPublish).build();
        return new Declarables(exchange, orders, full, QueueBuilder.durable("dead").build(),
                BindingBuilder.bind(orders).to(exchange).with("order"), BindingBuilder.bind(full).to(exchange).with(FULL));
    }

    @RabbitListener(queues = "orders")
    public void work(String order, Message message, Channel channel) throws IOException, InterruptedException {
        MessageProperties delivery = message.getMessageProperties();
        System.out.println("received " + order + (delivery.isRedelivered() ? " again" : " first"));
        Thread.sleep(2);
        if (order.equals("poison")) {
            channel.basicNack(delivery.getDeliveryTag(), false, !delivery.isRedelivered());
        } else {
            channel.basicAck(delivery.getDeliveryTag(), false);
        }
    }

    @RabbitListener(queues = "dead", concurrency = "1")
    public void mourn(String order, Message message, Channel channel) throws IOException {
        MessageProperties delivery = message.getMessageProperties();
        System.out.println("dead " + order + " " + delivery.getXDeathHeader().get(0).get("reason"));
        channel.basicAck(delivery.getDeliveryTag(), false);
    }
}
