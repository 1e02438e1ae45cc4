package cases;

import java.io.InputStream;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import javax.jms.*;
import kit.Fixture;
import org.apache.activemq.command.ActiveMQDestination;

/** The brokers named by JMS_BROKERS, as "OPENWIRE_URL HTTP_URL,...". The fixture's own methods use the first, A. */
public abstract class Network extends Fixture {
    static final int A = 0, B = 1, C = 2;
    private static final String[] BROKERS = System.getenv("JMS_BROKERS").split(",");
    static final int SIZE = BROKERS.length;

    private int marks;

    Session at(int broker, int mode, String... options) throws JMSException {
        return session(connectTo(BROKERS[broker].split(" ")[0], options), mode);
    }

    /** Its sends return once the broker has them. */
    Session at(int broker) throws JMSException {
        return at(broker, AUTO, "jms.alwaysSyncSend=true");
    }

    /** A session with this case's client id. */
    Session subscriberAt(int broker) throws JMSException {
        return at(broker, AUTO, "jms.clientID=" + id);
    }

    private static String get(int broker, String path) throws Exception {
        try (InputStream body = URI.create(BROKERS[broker].split(" ")[1] + path).toURL().openStream()) {
            return new String(body.readAllBytes(), StandardCharsets.UTF_8);
        }
    }

    static boolean knowsOfInterest(int broker, ActiveMQDestination destination) throws Exception {
        return get(broker, "/api/v1/bridges").contains('"' + destination.getQualifiedName() + '"');
    }

    /** Waits until one broker has heard all that has happened at another: news travels in order. */
    void awaitNews(int broker, int from) throws Exception {
        ActiveMQDestination mark = topic("shared.mark" + marks++);
        at(from).createConsumer(mark);
        eventually("news to reach broker " + broker, () -> broker == from || knowsOfInterest(broker, mark));
    }

    /** Waits until the broker holds this many of the queue's messages, those it has handed out included. */
    static void awaitDepth(int broker, Queue queue, int expected) throws Exception {
        eventually(expected + " messages at broker " + broker, () -> {
            String found = get(broker, "/api/v1/queues?name=" + queue.getQueueName());
            return expected == (found.equals("[]") ? 0 : field(found, "ready") + field(found, "in_flight"));
        });
    }

    private static int field(String json, String name) {
        return Integer.parseInt(json.replaceFirst(".*\"" + name + "\":(\\d+).*", "$1"));
    }
}
