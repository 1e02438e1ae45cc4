package cases;

import javax.jms.*;
import kit.Fixture;

/** Time to live. The client's own expiry check is off, so that it cannot cover for the broker. */
public class ExpiryCases extends Fixture {
    private static final String UNCHECKED = "jms.consumerExpiryCheckEnabled=false";

    public void liveMessageKeepsItsExpiration() throws Exception {
        Message sent = send(queue, msg("fresh").ttl(600_000));
        same("JMSExpiration", sent.getJMSExpiration(), expect(consumer(queue), "fresh").getJMSExpiration());
    }

    public void expiredMessagesAreSkipped() throws Exception {
        send(queue, msg("a").nonPersistent());
        outlive(send(queue, msg("stale").nonPersistent().ttl(500)));
        send(queue, msg("b").nonPersistent().ttl(600_000));
        expectOnly(consumer(queue, UNCHECKED), "a", "b");
    }

    public void expiredBeforeCommit() throws Exception {
        MessageConsumer consumer = consumer(queue, UNCHECKED);
        Session session = session(TX);
        outlive(send(session, queue, msg("stale").nonPersistent().ttl(500)));
        send(session, queue, "fresh");
        session.commit();
        expectOnly(consumer, "fresh");
    }

    /** Here the client does check, and tells the broker. */
    public void expiresWhilePrefetched() throws Exception {
        Session session = session(CLIENT, prefetch(2));
        MessageConsumer consumer = session.createConsumer(queue);
        MessageConsumer dead = deadLetters();
        send(queue, traced("a"));
        Message stale = send(queue, traced("stale").ttl(1500));
        send(queue, traced("b"), traced("c"));
        outlive(stale);
        expect(consumer, "a", "b", "c").acknowledge();
        disconnect(session);
        expectOnly(dead, "stale");
        expectQueue(queue);
    }

    public void messageInHandMayOutliveItsExpiration() throws Exception {
        Session session = session(TX);
        MessageConsumer consumer = session.createConsumer(queue);
        send(queue, traced("slow").ttl(2000));
        outlive(expect(consumer, "slow"));
        session.commit();
        disconnect(session);
        expectNothing(consumer(queue, UNCHECKED), deadLetters());
    }

    public void expiredWhileHeldIsNotRedelivered() throws Exception {
        Session session = session(CLIENT);
        MessageConsumer consumer = session.createConsumer(queue);
        send(queue, traced("stale").ttl(2000));
        outlive(expect(consumer, "stale"));
        disconnect(session);
        expectNothing(consumer(queue, UNCHECKED));
        expectOnly(deadLetters(), "stale");
    }

    public void durableBacklogExpires() throws Exception {
        Session session = session(AUTO, UNCHECKED, "jms.clientID=" + id);
        session.createDurableSubscriber(topic, "sub").close();
        sync(session);
        outlive(send(topic, msg("stale").ttl(500)));
        send(topic, "fresh");
        expectOnly(session.createDurableSubscriber(topic, "sub"), "fresh");
    }
}
