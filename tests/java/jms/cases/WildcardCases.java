package cases;

import javax.jms.*;
import kit.Fixture;

/** Subscriptions with * and >. */
public class WildcardCases extends Fixture {
    public void starMatchesOneSegment() throws Exception {
        MessageConsumer subscriber = consumer(topic("price.*.usd"));
        publish("price.gold.usd", "price.usd", "price.gold.bar.usd", "price.gold.eur", "price.oil.usd");
        expectShared(new String[] {"price.gold.usd", "price.oil.usd"}, subscriber);
    }

    public void arrowMatchesTheRestEvenIfEmpty() throws Exception {
        MessageConsumer subscriber = consumer(topic("price.>"));
        publish("price", "price.gold", "prices.gold", "price.gold.bar.usd");
        expectShared(new String[] {"price", "price.gold", "price.gold.bar.usd"}, subscriber);
    }

    public void queuesOldAndNew() throws Exception {
        send(queue("jobs.old"), "old");
        send(queue("other.old"), "other");
        Session session = session(AUTO);
        MessageConsumer consumer = session.createConsumer(queue("jobs.*"));
        same("JMSDestination", queue("jobs.old"), expect(consumer, "old").getJMSDestination());
        send(queue("jobs.new"), "new");
        same("JMSDestination", queue("jobs.new"), expectOnly(consumer, "new").getJMSDestination());
        disconnect(session);
        expectQueue(queue("jobs.old"));
    }

    public void rollbackAcrossSeveralQueues() throws Exception {
        Session session = session(TX);
        MessageConsumer consumer = session.createConsumer(queue("jobs.*"));
        send(queue("jobs.a"), "a");
        expect(consumer, "a");
        send(queue("jobs.b"), "b");
        expect(consumer, "b");
        session.rollback();
        expectDelivery(consumer, "a", 2);
        session.commit();
        disconnect(session);
        expectQueue(queue("jobs.a"));
        expectQueue(queue("jobs.b"), "b");
    }

    public void browseSeveralQueues() throws Exception {
        send(queue("jobs.a"), "a");
        same("browsed", new String[] {"a"}, browse(queue("jobs.*"), null));
    }

    private void publish(String... names) throws JMSException {
        for (String name : names) {
            send(topic(name), name);
        }
    }
}
