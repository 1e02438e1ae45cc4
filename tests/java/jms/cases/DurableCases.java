package cases;

import javax.jms.*;
import kit.Fixture;
import org.apache.activemq.command.ActiveMQTopic;

/** Durable topic subscriptions. */
public class DurableCases extends Fixture {
    public void keepsMatchingMessagesWhileOffline() throws Exception {
        register("colour = 'red'");
        send(topic, msg("a").with("colour", "red"), msg("b").with("colour", "blue"), msg("c").with("colour", "red"));
        expectOnly(namedSession(AUTO).createDurableSubscriber(topic, "sub", "colour = 'red'", false), "a", "c");
    }

    public void eachSubscriptionResumesAtItsOwnUnacked() throws Exception {
        Session session = namedSession(CLIENT);
        session.createDurableSubscriber(topic, "idle").close();
        MessageConsumer subscriber = session.createDurableSubscriber(topic, "sub");
        send(topic, "a", "b", "c");
        expect(subscriber, "a").acknowledge();
        expect(subscriber, "b");
        disconnect(session);
        session = namedSession(AUTO);
        subscriber = session.createDurableSubscriber(topic, "sub");
        expectDelivery(subscriber, "b", 2);
        expectOnly(subscriber, "c");
        expectOnly(session.createDurableSubscriber(topic, "idle"), "a", "b", "c");
    }

    public void changingTheSelectorDropsTheBacklog() throws Exception {
        register("n > 0");
        send(topic, msg("old").with("n", 9));
        MessageConsumer subscriber = namedSession(AUTO).createDurableSubscriber(topic, "sub", "n > 5", false);
        send(topic, msg("too small").with("n", 1), msg("new").with("n", 9));
        expectOnly(subscriber, "new");
    }

    public void unsubscribeDropsTheBacklog() throws Exception {
        register(null);
        send(topic, "old");
        Session session = namedSession(AUTO);
        session.unsubscribe("sub");
        refused(InvalidDestinationException.class, () -> session.unsubscribe("sub"));
        MessageConsumer subscriber = session.createDurableSubscriber(topic, "sub");
        send(topic, "new");
        expectOnly(subscriber, "new");
    }

    public void activeSubscriptionCannotBeTakenOrRemoved() throws Exception {
        Session session = namedSession(AUTO);
        MessageConsumer subscriber = session.createDurableSubscriber(topic, "sub");
        Session other = session(connectionOf(session), AUTO);
        refused(JMSException.class, () -> other.createDurableSubscriber(topic, "sub"));
        refused(JMSException.class, () -> other.unsubscribe("sub"));
        send(topic, "a");
        expect(subscriber, "a");
    }

    public void duplicateClientIdIsRefused() throws Exception {
        Session holder = namedSession(AUTO);
        MessageConsumer subscriber = holder.createDurableSubscriber(topic, "sub");
        refused(InvalidClientIDException.class, () -> namedSession(AUTO));
        send(topic, "a");
        expect(subscriber, "a");
        disconnect(holder);
        namedSession(AUTO);
    }

    public void noLocal() throws Exception {
        Session session = namedSession(AUTO);
        MessageConsumer subscriber = session.createDurableSubscriber(topic, "sub", null, true);
        send(session, topic, "own");
        send(topic, "foreign");
        expectOnly(subscriber, "foreign");
    }

    public void wildcardCollectsFromTopicsOldAndNew() throws Exception {
        send(topic("price.old"), "before");
        Session session = namedSession(AUTO);
        session.createDurableSubscriber(topic("price.>"), "sub");
        disconnect(session);
        send(topic("price.old"), "old");
        send(topic("price.new.usd"), "new");
        send(topic("prices"), "other");
        expectShared(new String[] {"old", "new"}, namedSession(AUTO).createDurableSubscriber(topic("price.>"), "sub"));
    }

    public void compositeCollectsFromEachTopic() throws Exception {
        Topic both = new ActiveMQTopic(id + ".a," + id + ".b");
        Session session = namedSession(AUTO);
        session.createDurableSubscriber(both, "sub");
        disconnect(session);
        send(topic("a"), "a");
        send(topic("b"), "b");
        expectShared(new String[] {"a", "b"}, namedSession(AUTO).createDurableSubscriber(both, "sub"));
    }

    public void changingTheTopicDropsTheBacklog() throws Exception {
        register(null);
        send(topic, "old");
        MessageConsumer subscriber = namedSession(AUTO).createDurableSubscriber(topic("other"), "sub");
        send(topic, "former topic");
        send(topic("other"), "new");
        expectOnly(subscriber, "new");
    }

    public void sameNameUnderAnotherClientIdIsSeparate() throws Exception {
        register(null);
        send(topic, "a");
        MessageConsumer other = session(AUTO, "jms.clientID=other" + id).createDurableSubscriber(topic, "sub");
        send(topic, "b");
        expectOnly(other, "b");
        expectOnly(namedSession(AUTO).createDurableSubscriber(topic, "sub"), "a", "b");
    }

    public void poisonLeavesOtherSubscriptionsAlone() throws Exception {
        register(null);
        Session session = session(TX, redeliveries(0), "jms.clientID=other" + id);
        MessageConsumer failing = session.createDurableSubscriber(topic, "sub");
        send(topic, traced("poison"));
        expect(failing, "poison");
        session.rollback();
        expectOnly(deadLetters(), "poison");
        expectDelivery(namedSession(AUTO).createDurableSubscriber(topic, "sub"), "poison", 1);
    }

    private void register(String selector) throws Exception {
        Session session = namedSession(AUTO);
        session.createDurableSubscriber(topic, "sub", selector, false);
        disconnect(session);
    }
}
