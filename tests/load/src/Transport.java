import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQMessageProducer;
import org.apache.activemq.AsyncCallback;

/**
 * One queue, through the unmodified ActiveMQ client. Every sender and every receiver has a connection of its own.
 * Reconnecting and resending are left to a failover: URL.
 */
final class Transport {
    interface Sender {
        /** Sends a message; {@code outcome} later gets true for a confirm or false for a refusal. */
        void send(byte[] body, Consumer<Boolean> outcome) throws InterruptedException;
    }

    interface Handler {
        /** The message is acknowledged, on its own, once this returns. */
        void onMessage(byte[] body, boolean redelivered);
    }

    private final Options options;
    private final ActiveMQConnectionFactory factory;
    private final List<Connection> connections = new CopyOnWriteArrayList<>();

    Transport(Options options) {
        this.options = options;
        factory = new ActiveMQConnectionFactory(options.url);
        factory.getPrefetchPolicy().setQueuePrefetch(options.prefetch);
    }

    private Session session() throws JMSException {
        Connection connection = factory.createConnection();
        connections.add(connection);
        connection.start();
        return connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
    }

    Sender sender() throws JMSException {
        Session session = session();
        var producer = (ActiveMQMessageProducer) session.createProducer(session.createQueue(options.queue));
        producer.setDeliveryMode(options.persistent ? DeliveryMode.PERSISTENT : DeliveryMode.NON_PERSISTENT);
        return (body, outcome) -> {
            try {
                BytesMessage message = session.createBytesMessage();
                message.writeBytes(body);
                if (options.window == 1) {
                    producer.send(message);
                    outcome.accept(true);
                } else {
                    producer.send(message, new Callback(outcome));
                }
            } catch (JMSException e) {
                new Callback(outcome).onException(e);
                Thread.sleep(100); // a dead connection refuses at once: do not spin
            }
        };
    }

    private record Callback(Consumer<Boolean> outcome) implements AsyncCallback {
        @Override
        public void onSuccess() {
            outcome.accept(true);
        }

        @Override
        public void onException(JMSException e) {
            Log.once("send refused: " + e);
            outcome.accept(false);
        }
    }

    void receive(Handler handler) throws JMSException {
        Session session = session();
        session.createConsumer(session.createQueue(options.queue)).setMessageListener(message -> {
            try {
                byte[] body = new byte[0];
                if (message instanceof BytesMessage bytes) {
                    body = new byte[(int) bytes.getBodyLength()];
                    bytes.readBytes(body);
                }
                handler.onMessage(body, message.getJMSRedelivered());
            } catch (JMSException e) {
                Log.once("unreadable message: " + e);
            }
        });
    }

    void close() throws JMSException {
        for (Connection connection : connections) {
            connection.close();
        }
    }
}
