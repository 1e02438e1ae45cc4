import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.List;
import java.util.Objects;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQDestination;

/** The OpenWire party of tests/tests/wire/mapping.rs, which explains it. Takes a URL, a count and where to send to. */
public class Peer {
    public static void main(String[] args) throws JMSException {
        ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(args[0]);
        factory.setUseCompression(true);
        try (Connection stranger = factory.createConnection("guest", "wrong")) {
            stranger.start();
            throw new IllegalStateException("a wrong password was accepted");
        } catch (JMSSecurityException expected) {
            System.err.println(expected);
        }
        try (Connection connection = factory.createConnection("guest", "guest")) {
            connection.start();
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            for (String queue : List.of(args).subList(2, args.length)) {
                BytesMessage bytes = session.createBytesMessage();
                bytes.writeBytes(new byte[] {0, -1, 10});
                MapMessage map = session.createMapMessage();
                map.setInt("n", 1);
                send(session, queue, "text", session.createTextMessage("\u8ba2\u5355 \ud83d\udea2"));
                send(session, queue, "bytes", bytes);
                send(session, queue, "map", map);
            }
            MessageConsumer consumer = session.createConsumer(session.createQueue("to.openwire"));
            PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
            for (int count = Integer.parseInt(args[1]); count > 0; count--) {
                out.println(describe(consumer.receive()));
            }
        }
    }

    private static void send(Session session, String queue, String kind, Message message) throws JMSException {
        message.setJMSCorrelationID("openwire " + kind);
        message.setJMSType("order");
        message.setJMSReplyTo(session.createQueue("replies"));
        message.setStringProperty("JMSXGroupID", "g1");
        message.setStringProperty("tenant", "north");
        message.setIntProperty("count", 42);
        session.createProducer(ActiveMQDestination.createDestination(queue, ActiveMQDestination.QUEUE_TYPE))
                .send(message, DeliveryMode.PERSISTENT, 7, 3_600_000);
    }

    private static String describe(Message message) throws JMSException {
        String body;
        if (message instanceof TextMessage text) {
            body = "text " + text.getText();
        } else if (message instanceof MapMessage map) {
            body = "map " + map.getObject("n");
        } else {
            byte[] bytes = new byte[(int) ((BytesMessage) message).getBodyLength()];
            body = "bytes " + HexFormat.of().formatHex(bytes, 0, ((BytesMessage) message).readBytes(bytes));
        }
        Object count = message.getObjectProperty("count");
        return String.join("|", message.getJMSCorrelationID(), body,
                message.getJMSDeliveryMode() == DeliveryMode.PERSISTENT ? "persistent" : "", "" + message.getJMSPriority(),
                Objects.toString(message.getJMSType(), ""), message.getJMSReplyTo().toString(),
                message.getStringProperty("JMSXGroupID"), hours(message.getJMSTimestamp()), hours(message.getJMSExpiration()),
                message.getStringProperty("tenant"), count instanceof String ? "\"" + count + "\"" : "" + count);
    }

    private static String hours(long time) {
        return "" + Math.round((time - System.currentTimeMillis()) / 3_600_000.0);
    }
}
