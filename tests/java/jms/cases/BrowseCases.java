package cases;

import java.util.ArrayList;
import java.util.Enumeration;
import java.util.List;
import javax.jms.*;
import kit.Fixture;

/** Queue browsers. The client waits for the broker to mark the end of a browse. */
public class BrowseCases extends Fixture {
    public void showsAllInOrderAndTakesNothing() throws Exception {
        fill(queue, numbers(0, 150));
        same("browsed", numbers(0, 150), browse(queue, null));
        MessageConsumer consumer = consumer(queue);
        expectDelivery(consumer, "0", 1);
        expectOnly(consumer, numbers(1, 150));
    }

    public void emptyQueueEnds() throws Exception {
        same("browsed", new String[0], browse(queue, null));
    }

    public void selector() throws Exception {
        send(queue, msg("a").with("n", 1), msg("b").with("n", 2), msg("c").with("n", 3));
        same("browsed", new String[] {"a", "c"}, browse(queue, "n <> 2"));
    }

    public void showsUnackedButNotAcked() throws Exception {
        send(queue, "acked", "unacked", "prefetched");
        Session session = session(CLIENT);
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "acked").acknowledge();
        expect(consumer, "unacked");
        sync(session);
        same("browsed", new String[] {"unacked", "prefetched"}, browse(queue, null));
    }

    public void prefetchOfZero() throws Exception {
        send(queue, "a", "b", "c");
        same("browsed", List.of("a", "b", "c"), browseIn(session(AUTO, prefetch(0))));
    }

    public void moreThanThePrefetch() throws Exception {
        fill(queue, numbers(0, 30));
        same("browsed", List.of(numbers(0, 30)), browseIn(session(AUTO, prefetch(2))));
    }

    public void transactionTakesNothingAndHidesItsSends() throws Exception {
        send(queue, "a", "b");
        Session session = session(TX);
        send(session, queue, "uncommitted");
        same("browsed", List.of("a", "b"), browseIn(session));
        session.commit();
        expectQueue(queue, "a", "b", "uncommitted");
    }

    public void hidesWhatIsScheduledOrExpired() throws Exception {
        send(queue, msg("later").with("AMQ_SCHEDULED_DELAY", 600_000L), msg("a"));
        outlive(send(queue, msg("stale").nonPersistent().ttl(300)));
        same("browsed", List.of("a"), browseIn(session(AUTO, "jms.consumerExpiryCheckEnabled=false")));
    }

    private List<String> browseIn(Session session) throws JMSException {
        List<String> bodies = new ArrayList<>();
        for (Enumeration<?> all = session.createBrowser(queue).getEnumeration(); all.hasMoreElements(); ) {
            bodies.add(text((Message) all.nextElement()));
        }
        return bodies;
    }
}
