package kit;

import java.io.IOException;
import java.net.Socket;
import java.net.URI;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Enumeration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.transport.DefaultTransportListener;

/** One case's names and connections. Every case gets a new instance. "Options" are client URL options. */
public abstract class Fixture extends Checks {
    public static final int AUTO = Session.AUTO_ACKNOWLEDGE;
    public static final int CLIENT = Session.CLIENT_ACKNOWLEDGE;
    public static final int INDIVIDUAL = ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE;
    public static final int TX = Session.SESSION_TRANSACTED;
    /** Stops the client from hiding a broker's duplicates, and from pausing before a redelivery. */
    private static final String BASE_OPTIONS = "jms.checkForDuplicates=false"
            + "&jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.redeliveryPolicy.redeliveryDelay=0";

    static URI broker;

    /** Unique to this run of this case. */
    public final String id = "kit" + UUID.randomUUID().toString().replace("-", "").substring(0, 12);
    public final ActiveMQQueue queue = queue("queue");
    public final ActiveMQTopic topic = topic("topic");

    private final List<ActiveMQConnection> connections = new CopyOnWriteArrayList<>();
    private final List<Relay> relays = new CopyOnWriteArrayList<>();
    private final List<JMSException> errors = new CopyOnWriteArrayList<>();
    private Session sender;

    public static String url() {
        return broker.toString();
    }

    public static String prefetch(int size) {
        return "jms.prefetchPolicy.all=" + size;
    }

    public static String redeliveries(int limit) {
        return "jms.redeliveryPolicy.maximumRedeliveries=" + limit;
    }

    public ActiveMQQueue queue(String name) {
        return new ActiveMQQueue(id + "." + name);
    }

    public ActiveMQTopic topic(String name) {
        return new ActiveMQTopic(id + "." + name);
    }

    /** A started connection to any URL, such as a relay's. */
    public ActiveMQConnection connectTo(String url, String... options) throws JMSException {
        return start(new ActiveMQConnectionFactory(withOptions(url, options)));
    }

    public ActiveMQConnection connect(String... options) throws JMSException {
        return connectTo(broker.toString(), options);
    }

    /** A session on a connection of its own. */
    public Session session(int mode, String... options) throws JMSException {
        return session(connect(options), mode);
    }

    public static Session session(Connection connection, int mode) throws JMSException {
        return connection.createSession(mode == TX, mode);
    }

    public XASession xaSession(String... options) throws JMSException {
        return xaSessionTo(url(), options);
    }

    public XASession xaSessionTo(String url, String... options) throws JMSException {
        Connection connection = start(new ActiveMQXAConnectionFactory(withOptions(url, options)));
        return ((XAConnection) connection).createXASession();
    }

    /** A session whose connection has this case's client id, as durable subscriptions need. */
    public Session namedSession(int mode) throws JMSException {
        return session(mode, "jms.clientID=" + id);
    }

    /** An auto-acknowledging consumer on a connection of its own. */
    public MessageConsumer consumer(Destination destination, String... options) throws JMSException {
        return session(AUTO, options).createConsumer(destination);
    }

    public Relay relay() throws IOException {
        Relay relay = new Relay(broker);
        relays.add(relay);
        return relay;
    }

    public static Draft msg(String body) {
        return new Draft(body);
    }

    /** A message that deadLetters() can pick out of the shared dead-letter queue. */
    public Draft traced(String body) {
        return msg(body).with("kit", id);
    }

    public MessageConsumer deadLetters() throws JMSException {
        return session(AUTO).createConsumer(new ActiveMQQueue("ActiveMQ.DLQ"), "kit = '" + id + "'");
    }

    /** Sends from a separate connection, waiting for the broker's receipt. Returns the last message sent. */
    public Message send(Destination destination, Draft... drafts) throws JMSException {
        if (sender == null) {
            sender = session(AUTO, "jms.alwaysSyncSend=true");
        }
        return send(sender, destination, drafts);
    }

    public Message send(Destination destination, String... bodies) throws JMSException {
        return send(destination, drafts(bodies));
    }

    public static Message send(Session session, Destination destination, Draft... drafts) throws JMSException {
        MessageProducer producer = session.createProducer(destination);
        Message last = null;
        for (Draft draft : drafts) {
            last = draft.send(session, producer);
        }
        producer.close();
        return last;
    }

    public static Message send(Session session, Destination destination, String... bodies) throws JMSException {
        return send(session, destination, drafts(bodies));
    }

    /** Sends in one transaction, which is quicker for a backlog. */
    public void fill(Destination destination, Draft... drafts) throws JMSException {
        Session session = session(TX);
        send(session, destination, drafts);
        session.commit();
    }

    public void fill(Destination destination, String... bodies) throws JMSException {
        fill(destination, drafts(bodies));
    }

    private static Draft[] drafts(String[] bodies) {
        return Arrays.stream(bodies).map(Draft::new).toArray(Draft[]::new);
    }

    /** A new consumer finds exactly these bodies on the queue, in this order, and removes them. */
    public void expectQueue(Queue from, String... bodies) throws Exception {
        Session session = session(AUTO);
        expectOnly(session.createConsumer(from), bodies);
        disconnect(session);
    }

    public String[] browse(Queue from, String selector) throws JMSException {
        Session session = session(AUTO);
        List<String> bodies = new ArrayList<>();
        for (Enumeration<?> all = session.createBrowser(from, selector).getEnumeration(); all.hasMoreElements(); ) {
            bodies.add(text((Message) all.nextElement()));
        }
        disconnect(session);
        return bodies.toArray(String[]::new);
    }

    public static ActiveMQConnection connectionOf(Session session) {
        return ((ActiveMQSession) session).getConnection();
    }

    /** A round trip, since acks and the closing of consumers and sessions get no reply of their own. */
    public static void sync(Session session) throws JMSException {
        Session probe = session(connectionOf(session), AUTO);
        probe.createProducer(null);
        probe.close();
    }

    /** Causes the fault, and waits until the session's failover connection is back and its state replayed. */
    public static void reconnectAfter(Session session, Action fault) throws Exception {
        CountDownLatch resumed = new CountDownLatch(1);
        connectionOf(session).addTransportListener(new DefaultTransportListener() {
            @Override
            public void transportResumed() {
                resumed.countDown();
            }
        });
        fault.run();
        check(resumed.await(PATIENCE, TimeUnit.MILLISECONDS), "the client never reconnected");
        sync(session);
    }

    /** Closes the session's connection in the orderly way. */
    public static void disconnect(Session session) throws JMSException {
        connectionOf(session).close();
    }

    /** Drops the session's socket without a word to the broker, as a crash would. */
    public void kill(Session session) throws Exception {
        writeOff(session);
        connectionOf(session).getTransport().narrow(Socket.class).close();
    }

    /** Declares that the session's connection is meant to break. */
    public void writeOff(Session session) throws JMSException {
        connectionOf(session).setExceptionListener(null);
        connections.remove(connectionOf(session));
    }

    private static String withOptions(String url, String... options) {
        return url + "?" + BASE_OPTIONS + (options.length == 0 ? "" : "&" + String.join("&", options));
    }

    private ActiveMQConnection start(ActiveMQConnectionFactory factory) throws JMSException {
        factory.setTrustedPackages(List.of("java.lang", "java.util"));
        ActiveMQConnection connection = (ActiveMQConnection)
                factory.createConnection(System.getenv("JMS_USER"), System.getenv("JMS_PASSWORD"));
        connection.setExceptionListener(errors::add);
        connections.add(connection);
        connection.start();
        return connection;
    }

    /** A case also fails if a connection broke, was sent an error, or cannot be closed. */
    void finish() throws JMSException {
        check(errors.isEmpty(), "a connection reported " + errors);
        for (ActiveMQConnection connection : connections) {
            connection.close();
        }
    }

    /** Releases whatever the case left open. */
    void abandon() {
        relays.forEach(Relay::close);
        for (ActiveMQConnection connection : connections) {
            try {
                connection.getTransport().stop();
            } catch (Exception alreadyBroken) {
                // The verdict is in; there is nothing to add to it.
            }
        }
    }
}
