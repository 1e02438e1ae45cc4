package cases;

import java.util.List;
import java.util.concurrent.Future;
import javax.jms.*;
import kit.Fixture;
import org.apache.activemq.advisory.DestinationSource;

/** Policies that bound a destination. The last segment of a name picks its policy; each limit is 3 messages. */
public class LimitCases extends Fixture {
    public void fullQueueHoldsOnlyItsOwnProducers() throws Exception {
        Queue full = queue("block");
        Session session = session(AUTO);
        send(session, full, "a", "b", "c");
        Future<Void> held = inBackground(() -> send(session, full, "d"));
        Thread.sleep(QUIET);
        Session neighbour = session(connectionOf(session), AUTO);
        send(neighbour, queue, "flowing");
        expect(neighbour.createConsumer(queue), "flowing");
        check(!held.isDone(), "a send to a full queue returned");
        expectOnly(neighbour.createConsumer(full), "a", "b", "c", "d");
        held.get();
    }

    public void fullQueueRefusesUntilThereIsRoom() throws Exception {
        Queue full = queue("refuse");
        send(full, "a", "b", "c");
        refused(ResourceAllocationException.class, () -> send(full, "refused"));
        expectQueue(full, "a", "b", "c");
        send(full, "d");
        expectQueue(full, "d");
    }

    public void refusedSendFailsItsWholeTransaction() throws Exception {
        Queue full = queue("refuse");
        send(full, "a", "b", "c");
        Session session = session(TX);
        writeOff(session);
        send(session, queue, "companion");
        send(session, full, "refused");
        refused(JMSException.class, session::commit);
        expectQueue(queue);
        expectQueue(full, "a", "b", "c");
    }

    public void limitInBytes() throws Exception {
        Queue small = queue("bytes");
        String body = "x".repeat(40_000);
        send(small, body);
        refused(ResourceAllocationException.class, () -> send(small, body, body));
    }

    public void fullQueueDropsItsOldest() throws Exception {
        send(queue("drop"), numbers(0, 10));
        expectQueue(queue("drop"), "7", "8", "9");
    }

    public void prefetchIsCapped() throws Exception {
        fill(queue("capped"), numbers(0, 20));
        MessageConsumer consumer = consumer(queue("capped"));
        expectBuffered(consumer, 3);
        expectOnly(consumer, numbers(0, 20));
    }

    /** The client reports what the application holds only at half the prefetch that it asked for. */
    public void cappedConsumerCanTakeALargerBatch() throws Exception {
        fill(queue("capped"), numbers(0, 20));
        Session session = session(TX);
        MessageConsumer consumer = session.createConsumer(queue("capped"));
        expectOnly(consumer, numbers(0, 20));
        session.commit();
        send(queue("capped"), "later");
        expect(consumer, "later");
    }

    public void slowSubscriberLosesItsOldestAndHoldsUpNobody() throws Exception {
        Topic feed = topic("slow");
        MessageConsumer slow = consumer(feed, prefetch(1));
        MessageConsumer fast = consumer(feed);
        for (String body : numbers(0, 20)) {
            send(feed, body);
            expect(fast, body);
        }
        expect(slow, "0");
        String resumed = text(next(slow));
        check(List.of("17", "18").contains(resumed), "the slow subscriber resumed at " + resumed);
        expectOnly(slow, numbers(Integer.parseInt(resumed) + 1, 20));
    }

    public void onlyAnEmptyUnusedQueueIsRemovedAsIdle() throws Exception {
        DestinationSource source = connect().getDestinationSource();
        send(queue("holding.idle"), "kept");
        consumer(queue("attended.idle"));
        Session session = session(AUTO);
        session.createConsumer(queue("empty.idle"));
        eventually("the queue is announced", () -> source.getQueues().contains(queue("empty.idle")));
        disconnect(session);
        eventually("the idle queue is removed", () -> !source.getQueues().contains(queue("empty.idle")));
        check(source.getQueues().contains(queue("attended.idle")), "a queue with a consumer was removed");
        expectQueue(queue("holding.idle"), "kept");
    }
}
