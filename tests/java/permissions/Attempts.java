import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;

/** The OpenWire party of tests/tests/wire/permissions.rs, which explains it. */
public class Attempts {
    public static void main(String[] attempts) {
        for (String attempt : attempts) {
            String[] words = attempt.split(" ");
            ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory("tcp://127.0.0.1:" + words[0]);
            try (Connection connection = factory.createConnection(words[1], words[2])) {
                Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
                if (words[3].equals("read")) {
                    session.createConsumer(session.createQueue(words[4]));
                } else {
                    session.createProducer(null).send(session.createQueue(words[4]), session.createTextMessage("s3cret body"));
                }
                System.out.println("ok");
            } catch (JMSException refusal) {
                System.out.println(refusal.getClass().getSimpleName() + " " + refusal.getMessage());
            }
        }
    }
}
