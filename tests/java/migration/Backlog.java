import jakarta.jms.*;
import java.util.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;

/** Sends mixed messages to Classic, remembers where each must end up, and checks that it has. */
class Backlog {
    static final String DLQ = "ActiveMQ.DLQ";
    static final long PATIENCE_MS = 60_000;

    record Durable(String clientId, String name, String topic, String selector, boolean noLocal) {
        MessageConsumer open(Session session) throws JMSException {
            return session.createDurableSubscriber(session.createTopic(topic), name, selector, noLocal);
        }
    }

    static final Durable ALL = new Durable("app 1/ü", "all", "prices.>", null, false);
    static final Durable EU = new Durable("app 1/ü", "eu", "prices.fx", " region = 'EU' ", false);
    static final Durable EVENTS = new Durable("app-2", "events", "VirtualTopic.Events", null, true);

    record Sent(int priority, String description) {}

    /** By the name of a queue, or by subscription. */
    private final Map<Object, List<Sent>> expected = new LinkedHashMap<>();
    private final List<String> deadLetters = new ArrayList<>();
    private final String url;
    private int number;

    Backlog(String url) {
        this.url = url;
    }

    long size() {
        return expected.values().stream().mapToLong(List::size).sum() + deadLetters.size();
    }

    static ActiveMQConnection connect(String url, String user, String password, String clientId) throws JMSException {
        var connection = (ActiveMQConnection) new ActiveMQConnectionFactory(user, password, url).createConnection();
        if (clientId != null) connection.setClientID(clientId);
        connection.start();
        return connection;
    }

    ActiveMQConnection connect(String clientId) throws JMSException {
        return connect(url, Source.USER, Source.PASSWORD, clientId);
    }

    void subscribe(Durable durable) throws JMSException {
        try (Connection connection = connect(durable.clientId())) {
            durable.open(connection.createSession()).close();
        }
    }

    void fill(int count) throws Exception {
        for (Durable durable : List.of(ALL, EU, EVENTS)) subscribe(durable);
        try (Connection connection = connect(null)) {
            Session session = connection.createSession();
            for (String queue : List.of("Consumer.A.VirtualTopic.Events", "empty", "copy.>")) {
                session.createConsumer(session.createQueue(queue)).close();
            }
        }
        int share = count / 20;
        send("queue://orders", 9 * share, 0, "orders");
        send("queue://ranked", 4 * share, 0, "ranked");
        send("queue://copy.a,queue://copy.b", share, 0, "copy.a", "copy.b");
        send("topic://VirtualTopic.Events", share, 0, "Consumer.A.VirtualTopic.Events", EVENTS);
        send("topic://prices.fx", 3 * share, 0, ALL, EU);
        send("topic://prices.oil", share, 0, ALL);
        send("queue://späte/Post #1", share, 86_400_000, "späte/Post #1");
        send("queue://stale", 20, 300, DLQ);
        send("queue://poison", 20, 0, DLQ);
        try (ActiveMQConnection connection = connect(null)) {
            connection.getRedeliveryPolicy().setMaximumRedeliveries(0);
            Session session = connection.createSession(Session.SESSION_TRANSACTED);
            MessageConsumer consumer = session.createConsumer(session.createQueue("poison"));
            for (int i = 0; i < 20; i++) Objects.requireNonNull(consumer.receive(PATIENCE_MS));
            session.rollback();
        }
    }

    /** `places` are where a copy belongs, selectors aside. */
    void send(String to, int count, long timeToLive, Object... places) throws Exception {
        sendAs(DeliveryMode.PERSISTENT, to, count, timeToLive, places);
    }

    void sendAs(int mode, String to, int count, long timeToLive, Object... places) throws Exception {
        try (ActiveMQConnection connection = connect(null)) {
            connection.setUseAsyncSend(true);
            Session session = connection.createSession();
            Destination destination = ActiveMQDestination.createDestination(to, ActiveMQDestination.QUEUE_TYPE);
            MessageProducer[] producers = {session.createProducer(destination), session.createProducer(destination)};
            for (int i = 0; i < count; i++) {
                connection.setUseCompression(++number % 7 == 0);
                // One that is gone on arrival is dropped, not dead-lettered.
                connection.setUseAsyncSend(timeToLive == 0);
                Message message = compose(session);
                producers[i % 2].send(message, mode, number % 10, timeToLive);
                for (Object place : places) expect(place, message);
            }
        }
    }

    void expect(Object place, Message message) throws Exception {
        if (place.equals(DLQ)) {
            deadLetters.add(message.getJMSMessageID());
        } else if (place != EU || message.getStringProperty("region").equals("EU")) {
            var sent = new Sent(message.getJMSPriority(), describe(message));
            expected.computeIfAbsent(place, key -> new ArrayList<>()).add(sent);
        }
    }

    private Message compose(Session session) throws JMSException {
        String text = ("nº " + number + " 🚢 ").repeat(number % 997 == 0 ? 20_000 : 1 + number % 50);
        Message message = switch (number % 6) {
            case 0 -> session.createTextMessage(text);
            case 1 -> session.createBytesMessage();
            case 2 -> session.createMapMessage();
            case 3 -> session.createStreamMessage();
            case 4 -> session.createObjectMessage(text);
            default -> session.createMessage();
        };
        if (message instanceof BytesMessage bytes) bytes.writeBytes(text.getBytes(java.nio.charset.StandardCharsets.UTF_8));
        if (message instanceof MapMessage map) map.setString("text", text);
        if (message instanceof StreamMessage stream) stream.writeString(text);
        message.setJMSCorrelationID("c" + number);
        message.setJMSType("t" + number % 3);
        message.setJMSReplyTo(number % 2 == 0 ? session.createQueue("replies") : null);
        message.setStringProperty("region", number % 3 == 0 ? "EU" : "US");
        message.setLongProperty("n", number);
        message.setDoubleProperty("half", number / 2.0);
        if (number % 5 == 0) {
            message.setStringProperty("JMSXGroupID", "g" + number % 4);
            message.setIntProperty("JMSXGroupSeq", number);
        }
        return message;
    }

    private static String describe(Message any) throws Exception {
        var message = (ActiveMQMessage) ((ActiveMQMessage) any).copy();
        var properties = new TreeMap<String, String>();
        for (String name : message.getProperties().keySet()) {
            Object value = message.getObjectProperty(name);
            properties.put(name, value.getClass().getSimpleName() + " " + value);
        }
        properties.remove("JMSXGroupFirstForConsumer");
        message.setReadOnlyBody(true);
        Object body = message instanceof StreamMessage stream ? stream.readString()
            : message instanceof BytesMessage ? Arrays.hashCode(message.getBody(byte[].class))
            : message.getBody(Object.class);
        return Arrays.asList(
            message.getJMSMessageID(), message.getClass().getSimpleName(), message.getJMSTimestamp(), message.getJMSExpiration(),
            message.getJMSPriority(), message.getJMSDeliveryMode(), message.getJMSCorrelationID(), message.getJMSType(),
            message.getJMSReplyTo(), message.getGroupID(), message.getGroupSequence(), properties, Objects.hashCode(body)).toString();
    }

    interface Connector { Connection connect(String clientId) throws JMSException; }

    /** Consumes exactly what belongs in each place, in order. Whether more is there, the broker's counts tell. */
    void verify(Connector target) throws Exception {
        expected.get("ranked").sort(Comparator.comparing(sent -> -sent.priority()));
        for (var entry : expected.entrySet()) {
            Durable durable = entry.getKey() instanceof Durable it ? it : null;
            try (Connection connection = target.connect(durable == null ? null : durable.clientId())) {
                Session session = connection.createSession(Session.DUPS_OK_ACKNOWLEDGE);
                MessageConsumer consumer =
                    durable == null ? session.createConsumer(session.createQueue((String) entry.getKey())) : durable.open(session);
                List<String> wanted = new ArrayList<>(entry.getValue().stream().map(Sent::description).toList());
                List<String> got = new ArrayList<>();
                while (got.size() < wanted.size()) got.add(describe(receive(consumer, entry.getKey())));
                // Classic keeps no order between the topics of one subscription.
                for (List<String> list : durable == ALL ? List.of(wanted, got) : List.<List<String>>of()) Collections.sort(list);
                for (int i = 0; i < wanted.size(); i++) Migration.equal(wanted.get(i), got.get(i), entry.getKey() + " at " + i);
            }
        }
        try (Connection connection = target.connect(null)) {
            Session session = connection.createSession();
            MessageConsumer consumer = session.createConsumer(session.createQueue(DLQ));
            Set<String> missing = new HashSet<>(deadLetters);
            while (!missing.isEmpty()) {
                Message dead = receive(consumer, DLQ);
                Migration.equal(true, missing.remove(dead.getJMSMessageID()), "one dead letter of " + dead);
                Migration.equal(true, dead.propertyExists("dlqDeliveryFailureCause"), "a cause in " + dead);
            }
        }
    }

    private static Message receive(MessageConsumer consumer, Object place) throws JMSException {
        return Objects.requireNonNull(consumer.receive(PATIENCE_MS), () -> "a message is missing in " + place);
    }
}
