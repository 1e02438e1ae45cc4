package cases;

import javax.jms.*;
import kit.Fixture;

/** Exclusive consumers and consumer priority. */
public class ExclusiveCases extends Fixture {
    private final Queue exclusive = queue("queue?consumer.exclusive=true");

    public void exclusiveDisplacesAnEarlierOrdinaryConsumer() throws Exception {
        MessageConsumer ordinary = consumer(queue);
        MessageConsumer sole = consumer(exclusive, prefetch(1));
        send(queue, numbers(0, 10));
        expectNothing(ordinary);
        expect(sole, numbers(0, 10));
    }

    public void standbyTakesOverInOrder() throws Exception {
        Session session = session(AUTO);
        MessageConsumer active = session.createConsumer(exclusive);
        MessageConsumer standby = consumer(exclusive);
        send(queue, numbers(0, 10));
        expect(active, numbers(0, 4));
        expectNothing(standby);
        disconnect(session);
        expectOnly(standby, numbers(4, 10));
    }

    public void higherPriorityConsumerIsFilledFirst() throws Exception {
        MessageConsumer low = consumer(queue("queue?consumer.priority=1"));
        MessageConsumer high = consumer(queue("queue?consumer.priority=5"), prefetch(4));
        send(queue, numbers(0, 10));
        expect(low, numbers(4, 10));
        expectOnly(high, numbers(0, 4));
    }

    public void exclusiveSelectorLeavesTheRestWaiting() throws Exception {
        Session session = session(AUTO);
        MessageConsumer sole = session.createConsumer(exclusive, "n = 1");
        MessageConsumer ordinary = consumer(queue);
        send(queue, msg("2").with("n", 2), msg("1").with("n", 1));
        expect(sole, "1");
        expectNothing(ordinary);
        disconnect(session);
        expectOnly(ordinary, "2");
    }

    public void lowerPriorityGetsWhatTheHigherDoesNotSelect() throws Exception {
        MessageConsumer low = consumer(queue);
        MessageConsumer high = session(AUTO).createConsumer(queue("queue?consumer.priority=5"), "n = 1");
        send(queue, msg("a").with("n", 1), msg("b").with("n", 2), msg("c").with("n", 1));
        expect(high, "a", "c");
        expectOnly(low, "b");
    }

    public void standbyOfHighestPriorityTakesOver() throws Exception {
        Session session = session(AUTO);
        MessageConsumer active = session.createConsumer(queue("queue?consumer.exclusive=true&consumer.priority=9"));
        MessageConsumer low = consumer(exclusive);
        MessageConsumer high = consumer(queue("queue?consumer.exclusive=true&consumer.priority=5"));
        send(queue, "a", "b");
        expect(active, "a");
        disconnect(session);
        expect(high, "b");
        expectNothing(low);
    }

    public void exclusiveConsumerDoesNotHideTheQueueFromBrowsers() throws Exception {
        consumer(exclusive, prefetch(1));
        send(queue, "a", "b");
        same("browsed", new String[] {"a", "b"}, browse(queue, null));
    }
}
