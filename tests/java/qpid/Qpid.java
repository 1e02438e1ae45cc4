import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.Topic;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.message.JmsMessageIDBuilder;
import org.apache.qpid.jms.policy.JmsDefaultMessageIDPolicy;

/** Qpid JMS for tests/tests/wire/amqp10.rs. Takes the URLs of the nodes, the master's first. */
public class Qpid {
    static final long PATIENCE = 60_000;
    static final int INDIVIDUAL_ACKNOWLEDGE = 101;

    interface Action {
        void run() throws JMSException;
    }

    public static void main(String[] nodes) throws Exception {
        String standby = nodes[nodes.length - 1];
        throwsA(JMSSecurityException.class, () -> new JmsConnectionFactory(standby).createConnection("guest", "no").start());
        try (Connection connection = connect(standby, "cases")) {
            throwsA(InvalidClientIDException.class, () -> connect(standby, "cases"));
            Session session = connection.createSession();
            bodies(session);
            browsing(session);
            requestAndReply(session);
            subscriptions(session);
            delay(session);
            transactions(connection.createSession(Session.SESSION_TRANSACTED));
            redelivery(connection);
        }
        try (Connection connection = connect(standby + "?jms.prefetchPolicy.all=0", "pulling")) {
            pulling(connection.createSession());
        }
        glancing(standby);
        resending(standby);
        System.out.println("cases passed");
        failover("failover:(" + String.join(",", nodes) + ")?failover.maxReconnectDelay=200");
    }

    static Connection connect(String url, String clientId) throws JMSException {
        JmsConnectionFactory factory = new JmsConnectionFactory(url);
        factory.setConnectTimeout(PATIENCE);
        Connection connection = factory.createConnection("guest", "guest");
        connection.setClientID(clientId);
        connection.start();
        return connection;
    }

    static void same(Object got, Object wanted) {
        if (!Objects.deepEquals(got, wanted)) {
            throw new AssertionError("got " + got + ", wanted " + wanted);
        }
    }

    static void throwsA(Class<?> wanted, Action action) {
        try {
            action.run();
        } catch (JMSException refusal) {
            if (wanted.isInstance(refusal)) {
                return;
            }
            throw new AssertionError(refusal);
        }
        throw new AssertionError("no " + wanted);
    }

    static Queue filled(Session session, String name, String... texts) throws JMSException {
        Queue queue = session.createQueue(name);
        try (MessageProducer producer = session.createProducer(queue)) {
            for (String text : texts) {
                producer.send(session.createTextMessage(text));
            }
        }
        return queue;
    }

    static Message next(MessageConsumer consumer, String text, int deliveries) throws JMSException {
        Message message = consumer.receive(PATIENCE);
        same(message.getBody(String.class), text);
        same(message.getIntProperty("JMSXDeliveryCount"), deliveries);
        return message;
    }

    static void bodies(Session session) throws JMSException {
        Queue queue = session.createQueue("bodies");
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(new byte[300_000]);
        MapMessage map = session.createMapMessage();
        map.setInt("n", 1);
        MessageProducer producer = session.createProducer(queue);
        for (Message message : List.of(bytes, map, session.createObjectMessage(7L), session.createMessage())) {
            producer.send(message);
        }
        MessageConsumer consumer = session.createConsumer(queue);
        for (Object body : new Object[] {new byte[300_000], Map.of("n", 1), 7L, null}) {
            Message message = consumer.receive(PATIENCE);
            same(message.getBody(Object.class), body);
            same(message.getJMSDestination(), queue);
        }
    }

    static void browsing(Session session) throws JMSException {
        Queue queue = filled(session, "browsed", "a", "b");
        Enumeration<?> browsed = session.createBrowser(queue).getEnumeration();
        same(Collections.list(browsed).size(), 2);
        same(session.createBrowser(queue, "JMSPriority > 4").getEnumeration().hasMoreElements(), false);
        next(session.createConsumer(queue), "a", 1);
    }

    static void requestAndReply(Session session) throws JMSException {
        Queue requests = session.createQueue("requests");
        TemporaryQueue replies = session.createTemporaryQueue();
        MessageProducer anonymous = session.createProducer(null);
        Message request = session.createTextMessage("ping");
        request.setJMSReplyTo(replies);
        anonymous.send(requests, request);
        anonymous.send(next(session.createConsumer(requests), "ping", 1).getJMSReplyTo(), session.createTextMessage("pong"));
        try (MessageConsumer consumer = session.createConsumer(replies)) {
            next(consumer, "pong", 1);
        }
        replies.delete();
    }

    static void subscriptions(Session session) throws JMSException {
        Topic topic = session.createTopic("news");
        session.createDurableConsumer(topic, "sub").close();
        session.createProducer(topic).send(session.createTextMessage("kept"));
        try (MessageConsumer consumer = session.createDurableConsumer(topic, "sub")) {
            same(next(consumer, "kept", 1).getJMSDestination(), topic);
        }
        session.unsubscribe("sub");
        throwsA(InvalidDestinationException.class, () -> session.unsubscribe("sub"));
        throwsA(JMSException.class, () -> session.createSharedConsumer(topic, "shared"));
    }

    static void delay(Session session) throws JMSException {
        Queue queue = session.createQueue("delayed");
        MessageProducer producer = session.createProducer(queue);
        for (long delay : new long[] {3_600_000, 100}) {
            producer.setDeliveryDelay(delay);
            producer.send(session.createTextMessage("after " + delay));
        }
        next(session.createConsumer(queue), "after 100", 1);
    }

    static void transactions(Session session) throws JMSException {
        filled(session, "transacted", "undone");
        session.rollback();
        Queue queue = filled(session, "transacted", "a", "b", "c");
        session.commit();
        MessageConsumer consumer = session.createConsumer(queue);
        next(consumer, "a", 1);
        session.rollback();
        next(consumer, "a", 2);
        next(consumer, "b", 1);
        next(consumer, "c", 1);
        session.commit();
        same(consumer.receiveNoWait(), null);
    }

    /** What a closed consumer had only prefetched is not redelivered. What an application may have seen is. */
    static void redelivery(Connection connection) throws JMSException {
        Session session = connection.createSession();
        Queue queue = filled(session, "redelivered", "a", "b", "c");
        for (String text : List.of("a", "b")) {
            try (MessageConsumer consumer = session.createConsumer(queue)) {
                next(consumer, text, 1);
            }
        }
        try (Session individual = connection.createSession(INDIVIDUAL_ACKNOWLEDGE)) {
            next(individual.createConsumer(queue), "c", 1);
        }
        next(session.createConsumer(queue), "c", 2);
    }

    /** A message that was only prefetched by connections that closed is no dead letter, whatever max_deliveries is. */
    static void glancing(String url) throws JMSException {
        String[] texts = {"a", "b", "c", "d", "e"};
        try (Connection connection = connect(url, "glancing")) {
            filled(connection.createSession(), "glanced", texts);
        }
        for (String text : texts) {
            try (Connection connection = connect(url, "glancing")) {
                Session session = connection.createSession();
                same(session.createConsumer(session.createQueue("glanced")).receive(PATIENCE).getBody(String.class), text);
            }
        }
    }

    /** Sends each id twice, as the failover transport does when an outcome is lost. */
    static void resending(String url) throws JMSException {
        JmsConnectionFactory factory = new JmsConnectionFactory(url);
        JmsDefaultMessageIDPolicy policy = new JmsDefaultMessageIDPolicy();
        JmsMessageIDBuilder usual = policy.getMessageIDBuilder();
        policy.setMessageIDBuilder((producer, sequence) -> usual.createMessageID(producer, (sequence + 1) / 2));
        factory.setMessageIDPolicy(policy);
        try (Connection connection = factory.createConnection("guest", "guest")) {
            connection.start();
            Session session = connection.createSession();
            MessageConsumer consumer = session.createConsumer(filled(session, "resent", "a", "a", "b", "b"));
            next(consumer, "a", 1);
            next(consumer, "b", 1);
            same(consumer.receiveNoWait(), null);
        }
    }

    static void pulling(Session session) throws JMSException {
        Queue queue = filled(session, "pulled", "a", "b");
        MessageConsumer one = session.createConsumer(queue);
        MessageConsumer other = session.createConsumer(queue);
        next(one, "a", 1);
        same(other.receiveNoWait().getBody(String.class), "b");
        same(one.receiveNoWait(), null);
        same(other.receive(20), null);
    }

    /** The test kills the master while numbered messages are being sent to a queue and to a durable subscription. */
    static void failover(String url) throws Exception {
        try (Connection connection = connect(url, "ledger")) {
            Session session = connection.createSession();
            Topic topic = session.createTopic("ledger");
            session.createDurableConsumer(topic, "all").close();
            MessageProducer producer = session.createProducer(session.createQueue("ledger,topic://ledger"));
            int end = Integer.MAX_VALUE;
            CompletableFuture<Void> killed = CompletableFuture.runAsync(() -> new Scanner(System.in).nextLine());
            int sent = 0;
            for (; sent < end; sent++) {
                producer.send(session.createTextMessage("message " + sent));
                if (sent == 50) {
                    System.out.println("half");
                } else if (killed.isDone()) {
                    end = Math.min(end, sent + 50);
                }
            }
            for (MessageConsumer consumer :
                    List.of(session.createConsumer(session.createQueue("ledger")), session.createDurableConsumer(topic, "all"))) {
                for (int number = 0; number < sent; number++) {
                    same(consumer.receive(PATIENCE).getBody(String.class), "message " + number);
                }
                same(consumer.receiveNoWait(), null);
            }
            System.out.println("all arrived once and in order");
        }
    }
}
