import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.QueueBrowser;
import jakarta.jms.Session;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Enumeration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import javax.transaction.xa.XAResource;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQMessageConsumer;
import org.apache.activemq.ActiveMQMessageProducer;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.AsyncCallback;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.MessageDispatch;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.transport.DefaultTransportListener;

/** One connection of a program, with one session. It notes what the broker sends it unasked. */
final class Client {
    enum Mode {
        AUTO(Session.AUTO_ACKNOWLEDGE),
        CLIENT(Session.CLIENT_ACKNOWLEDGE),
        INDIVIDUAL(ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE),
        TRANSACTED(Session.SESSION_TRANSACTED),
        XA(Session.SESSION_TRANSACTED);

        final int code;

        Mode(int code) {
            this.code = code;
        }
    }

    /** An open consumer, the step that opened it, and all that the application has received from it. */
    record Consumer(Step step, ActiveMQMessageConsumer jms, List<MessageId> received) {
        ConsumerId id() {
            return jms.getConsumerId();
        }

        /** The messages that its next range acknowledgement would cover. */
        List<MessageId> range() {
            List<MessageDispatch> delivered = Private.field(jms, "deliveredMessages");
            return delivered.stream().map(dispatch -> dispatch.getMessage().getMessageId()).toList();
        }
    }

    record Received(String consumer, Message message) {}

    /** With these, a message is in its consumer's buffer before the answer to any later request is read. */
    private static final String OPTIONS = "jms.dispatchAsync=false&jms.alwaysSessionAsync=false"
            + "&jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.redeliveryPolicy.redeliveryDelay=0";

    final String name;
    final Mode mode;
    final boolean reconnects;
    final boolean limitsRedeliveries;
    final Map<String, Consumer> consumers = new LinkedHashMap<>();
    /** By message number, what was received and is neither acknowledged nor handed back. */
    final Map<Integer, Received> unacknowledged = new LinkedHashMap<>();
    /** The sends of the local transaction. */
    final List<Step> uncommitted = new ArrayList<>();

    private final String run;
    private final Relay relay;
    private final ActiveMQConnection connection;
    private final ActiveMQSession session;
    /** A second session, since a full queue may hold up the first. */
    private final Session probe;
    private final ActiveMQMessageProducer producer;
    private final Map<ConsumerId, List<String>> arrivals = new ConcurrentHashMap<>();
    private final List<String> notices = new CopyOnWriteArrayList<>();
    private final AtomicInteger unconfirmed = new AtomicInteger();
    private volatile boolean isInterrupted;
    private volatile boolean isAbandoned;

    Client(String run, InetSocketAddress broker, Step connect) throws Exception {
        this.run = run;
        name = connect.client();
        mode = connect.has("mode") ? Mode.valueOf(connect.get("mode").toUpperCase(Locale.ROOT)) : Mode.AUTO;
        reconnects = connect.has("failover");
        limitsRedeliveries = connect.has("redeliveries");
        relay = new Relay(broker);
        String url = "tcp://" + relay.address().getHostString() + ":" + relay.address().getPort() + "?tcpNoDelay=true";
        url = (reconnects ? "failover:(" + url + ")?initialReconnectDelay=1&" : url + "&") + OPTIONS;
        ActiveMQConnectionFactory factory = mode == Mode.XA ? new ActiveMQXAConnectionFactory(url) : new ActiveMQConnectionFactory(url);
        factory.setClientID(run + "." + name);
        factory.getRedeliveryPolicy().setMaximumRedeliveries(connect.number("redeliveries", 6));
        connection = (ActiveMQConnection) factory.createConnection();
        connection.setExceptionListener(this::noteError);
        connection.setClientInternalExceptionListener(this::noteError);
        connection.addTransportListener(new Listener());
        connection.start();
        session = (ActiveMQSession) connection.createSession(mode.code == Session.SESSION_TRANSACTED, mode.code);
        // An XA session does not take this from the URL.
        session.setSessionAsyncDispatch(false);
        probe = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        producer = (ActiveMQMessageProducer) session.createProducer(null);
    }

    String connectionId() throws JMSException {
        return connection.getConnectionInfo().getConnectionId().getValue();
    }

    XAResource resource() {
        return session.getTransactionContext();
    }

    boolean isUnplugged() {
        return isInterrupted;
    }

    int unconfirmedSends() {
        return unconfirmed.get();
    }

    /** Whether a full queue holds one of its sends. */
    boolean isHeld() {
        return unconfirmed.get() > 0;
    }

    void send(Step step, long timeToLive) throws Exception {
        ActiveMQDestination to = step.target().in(run);
        Message message = Messages.make(session, step);
        message.setStringProperty("run", run);
        int delivery = step.has("transient") ? DeliveryMode.NON_PERSISTENT : DeliveryMode.PERSISTENT;
        int priority = step.number("priority", Message.DEFAULT_PRIORITY);
        if (step.target() != Target.TIGHT && !step.has("unanswered")) {
            producer.send(to, message, delivery, priority, timeToLive);
            return;
        }
        unconfirmed.incrementAndGet();
        producer.send(to, message, delivery, priority, timeToLive, new AsyncCallback() {
            @Override
            public void onSuccess() {
                notices.add("m" + step.get("n") + " confirmed");
                unconfirmed.decrementAndGet();
            }

            @Override
            public void onException(JMSException refusal) {
                noteError(refusal);
                unconfirmed.decrementAndGet();
            }
        });
    }

    /** Sends, and waits until the broker has answered into the void. */
    void sendUnanswered(Step step) throws Exception {
        relay.loseReplies();
        send(step, 0);
        Wait.until("the answer that is to be lost", relay::hasLostReply);
    }

    void consume(Step step) throws JMSException {
        String name = step.target().in(run).getPhysicalName() + "?consumer.prefetchSize=" + step.number("prefetch", 1000)
                + "&consumer.priority=" + step.number("priority", 0) + "&consumer.exclusive=" + step.has("exclusive");
        ActiveMQDestination from = step.target() == Target.TOPIC ? new ActiveMQTopic(name) : new ActiveMQQueue(name);
        var consumer = step.has("durable")
                ? session.createDurableSubscriber((ActiveMQTopic) from, "durable", selector(step), step.has("nolocal"))
                : session.createConsumer(from, selector(step), step.has("nolocal"));
        consumers.put(step.get("consumer"), new Consumer(step, (ActiveMQMessageConsumer) consumer, new ArrayList<>()));
    }

    /** The client keeps a consumer that has received something open until the transaction ends. */
    boolean wouldPutOffClose(String consumer) {
        return session.getTransactionContext().isInTransaction() && !consumers.get(consumer).range().isEmpty();
    }

    void stop(String consumer) throws JMSException {
        consumers.remove(consumer).jms().close();
        unacknowledged.values().removeIf(received -> received.consumer().equals(consumer));
    }

    void unsubscribe() throws JMSException {
        session.unsubscribe("durable");
    }

    String receive(String consumer) throws JMSException {
        Message message = consumers.get(consumer).jms().receiveNoWait();
        if (message == null) {
            return "nothing";
        }
        consumers.get(consumer).received().add(((ActiveMQMessage) message).getMessageId());
        if (mode != Mode.AUTO) {
            unacknowledged.put(message.getIntProperty("n"), new Received(consumer, message));
        }
        return Messages.full(message);
    }

    void acknowledge(int number) throws JMSException {
        Message message = unacknowledged.remove(number).message();
        if (mode == Mode.CLIENT) {
            unacknowledged.clear();
        }
        message.acknowledge();
    }

    void recover() throws JMSException {
        unacknowledged.clear();
        session.recover();
    }

    void endTransaction(boolean commits) throws JMSException {
        unacknowledged.clear();
        uncommitted.clear();
        if (commits) {
            session.commit();
        } else {
            session.rollback();
        }
    }

    String browse(Step step) throws JMSException {
        List<String> found = new ArrayList<>();
        try (QueueBrowser browser = session.createBrowser((ActiveMQQueue) step.target().in(run), selector(step))) {
            for (Enumeration<?> all = browser.getEnumeration(); all.hasMoreElements(); ) {
                found.add(Messages.brief((Message) all.nextElement()));
            }
        }
        return found.toString();
    }

    void unplug() throws Exception {
        relay.cut();
        // The client empties its consumers' buffers on a thread of its own, and counts those that are left.
        AtomicInteger uncleared = Private.field(connection, "transportInterruptionProcessingComplete");
        Wait.until("the client to notice the cut", () -> isInterrupted && uncleared.get() == 0);
    }

    void plug() throws Exception {
        relay.admit();
        Wait.until("the client to reconnect", () -> !isInterrupted);
    }

    void close() throws JMSException {
        // A failover client may try to reconnect as the broker hangs up, and its close would wait for that.
        relay.refuse();
        connection.close();
        relay.close();
    }

    /** Drops the socket without a word to the broker. */
    void abandon() throws Exception {
        isAbandoned = true;
        relay.close();
        connection.getTransport().stop();
        try {
            connection.close();
        } catch (JMSException expected) {
            // Closing only frees the client's threads here.
        }
    }

    /** Returns once the broker has read all that was sent before, since acknowledgements get no answer of their own. */
    void roundTrip() throws JMSException {
        probe.createProducer(null).close();
    }

    /** What has come and is not forgotten, by consumer. Confirms and errors are under the client's name. */
    Map<String, List<String>> events() {
        Map<String, List<String>> events = new TreeMap<>();
        for (var consumer : consumers.entrySet()) {
            events.put(consumer.getKey(), List.copyOf(arrivals.getOrDefault(consumer.getValue().id(), List.of())));
        }
        events.put(name, List.copyOf(notices));
        events.values().removeIf(List::isEmpty);
        return events;
    }

    /** Forgets these events, and keeps any that have come since. */
    void forget(Map<String, List<String>> events) {
        for (var consumer : consumers.entrySet()) {
            for (String event : events.getOrDefault(consumer.getKey(), List.of())) {
                arrivals.get(consumer.getValue().id()).remove(event);
            }
        }
        for (String event : events.getOrDefault(name, List.of())) {
            notices.remove(event);
        }
    }

    private String selector(Step step) {
        if (step.target() == Target.DEAD) {
            // A message of an earlier run may expire at any time.
            return "run = '" + run + "'";
        }
        return step.has("color") ? "color = '" + step.get("color") + "'" : null;
    }

    private void noteError(Throwable error) {
        if (!isAbandoned) {
            notices.add(error.getClass().getSimpleName());
        }
    }

    private final class Listener extends DefaultTransportListener {
        @Override
        public void onCommand(Object command) {
            if (command instanceof MessageDispatch dispatch && dispatch.getMessage() instanceof ActiveMQMessage message
                    && !message.isAdvisory()) {
                try {
                    arrivals.computeIfAbsent(dispatch.getConsumerId(), id -> new CopyOnWriteArrayList<>()).add(Messages.brief(message));
                } catch (JMSException | NumberFormatException unreadable) {
                    noteError(unreadable);
                }
            }
        }

        @Override
        public void transportInterupted() {
            isInterrupted = true;
        }

        @Override
        public void transportResumed() {
            isInterrupted = false;
        }
    }
}
