package cases;

import javax.jms.*;
import kit.Fixture;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** Virtual topics under the default names: VirtualTopic.X feeds each queue Consumer.NAME.VirtualTopic.X. */
public class VirtualCases extends Fixture {
    private final Topic virtual = new ActiveMQTopic("VirtualTopic." + id);

    public void everyQueueAndPlainSubscriberGetsACopy() throws Exception {
        MessageConsumer[] consumers = {consumer(feed("A")), consumer(feed("B")), consumer(virtual)};
        send(virtual, "1", "2");
        for (MessageConsumer consumer : consumers) {
            expect(consumer, "1", "2");
        }
        expectNothing(consumers);
    }

    public void consumersOfOneQueueCompete() throws Exception {
        MessageConsumer[] consumers = {consumer(feed("A")), consumer(feed("A"))};
        send(virtual, numbers(0, 10));
        expectShared(numbers(0, 10), consumers).forEach(share -> check(!share.isEmpty(), "a consumer got nothing"));
    }

    public void queueFillsFromItsCreationEvenWhenUnattended() throws Exception {
        send(virtual, "before");
        expectQueue(feed("A"));
        send(virtual, "after");
        expectQueue(feed("A"), "after");
    }

    public void selectorDoesNotFilterWhatTheQueueStores() throws Exception {
        MessageConsumer picky = session(AUTO).createConsumer(feed("A"), "n = 2");
        send(virtual, msg("1").with("n", 1), msg("2").with("n", 2));
        expectOnly(picky, "2");
        expectQueue(feed("A"), "1");
    }

    public void wildcardQueueCollectsEveryMatchingTopic() throws Exception {
        MessageConsumer consumer = consumer(new ActiveMQQueue("Consumer.A.VirtualTopic." + id + ".>"));
        send(new ActiveMQTopic("VirtualTopic." + id + ".gold"), "gold");
        send(new ActiveMQTopic("VirtualTopic." + id + ".oil.usd"), "oil");
        expectShared(new String[] {"gold", "oil"}, consumer);
    }

    public void wildcardQueueFillsWhenUnattended() throws Exception {
        Queue wildcard = new ActiveMQQueue("Consumer.A.VirtualTopic." + id + ".*");
        expectQueue(wildcard);
        send(new ActiveMQTopic("VirtualTopic." + id + ".gold"), "gold");
        expectQueue(wildcard, "gold");
    }

    public void copiesAppearOnCommitOrNotAtAll() throws Exception {
        MessageConsumer[] consumers = {consumer(feed("A")), consumer(feed("B"))};
        Session session = session(TX);
        send(session, virtual, "dropped");
        session.rollback();
        send(session, virtual, "kept");
        sync(session);
        expectNothing(consumers);
        session.commit();
        same("JMSDestination", feed("A"), expect(consumers[0], "kept").getJMSDestination());
        expectOnly(consumers[1], "kept");
    }

    public void scheduledMessageFansOutWhenDue() throws Exception {
        MessageConsumer[] consumers = {consumer(feed("A")), consumer(feed("B"))};
        send(virtual, msg("later").with("AMQ_SCHEDULED_DELAY", 300L));
        expect(consumers[0], "later");
        expectOnly(consumers[1], "later");
    }

    private Queue feed(String name) {
        return new ActiveMQQueue("Consumer." + name + ".VirtualTopic." + id);
    }
}
