import jakarta.jms.Connection;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/** The client of tests/tests/wire/tls.rs. Takes the URL of one node and a failover URL, and gives no password. */
public class Secure {
    public static void main(String[] args) throws Exception {
        try (Connection single = new ActiveMQConnectionFactory(args[0]).createConnection()) {
            single.start();
        }
        try (Connection connection = new ActiveMQConnectionFactory(args[1]).createConnection()) {
            connection.start();
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            MessageProducer producer = session.createProducer(session.createQueue("secure"));
            for (int number = 0; number < 100; number++) {
                if (number == 50) {
                    // The test kills the master meanwhile.
                    System.out.println("half");
                    System.in.read();
                }
                producer.send(session.createTextMessage("message " + number));
            }
            MessageConsumer consumer = session.createConsumer(session.createQueue("secure"));
            for (int number = 0; number < 100; number++) {
                String text = ((TextMessage) consumer.receive()).getText();
                if (!text.equals("message " + number)) {
                    throw new IllegalStateException(text + " came in place of " + number);
                }
            }
            System.out.println("received 100 in order");
        }
    }
}
