package cases;

import javax.jms.*;
import kit.Fixture;

/** Local transactions. */
public class TxCases extends Fixture {
    public void sendsAppearOnCommit() throws Exception {
        MessageConsumer worker = consumer(queue);
        MessageConsumer subscriber = consumer(topic);
        Session session = session(TX);
        send(session, queue, msg("a"), msg("b"));
        send(session, topic, msg("c").nonPersistent());
        sync(session);
        expectNothing(worker, subscriber);
        session.commit();
        expect(worker, "a", "b");
        expect(subscriber, "c");
    }

    public void rollbackDiscardsSends() throws Exception {
        Session session = session(TX);
        send(session, queue, "dropped");
        session.rollback();
        send(session, queue, "kept");
        session.commit();
        expectQueue(queue, "kept");
    }

    public void commitOfMoreThanThePrefetch() throws Exception {
        fill(queue, numbers(0, 41));
        Session session = session(TX, prefetch(4));
        expect(session.createConsumer(queue), numbers(0, 40));
        session.commit();
        disconnect(session);
        expectQueue(queue, "40");
    }

    public void rollbackRedeliversInOrder() throws Exception {
        send(queue, "a", "b", "c");
        Session session = session(TX);
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "a", "b");
        session.rollback();
        expectDelivery(consumer, "a", 2);
        expectDelivery(consumer, "b", 2);
        expectDelivery(consumer, "c", 1);
        expectNothing(consumer);
        session.commit();
        disconnect(session);
        expectQueue(queue);
    }

    public void consumeAndProduceCommitTogether() throws Exception {
        Session session = move();
        session.commit();
        disconnect(session);
        expectQueue(queue);
        expectQueue(queue("out"), "result");
    }

    public void consumeAndProduceAreUndoneTogetherOnClose() throws Exception {
        disconnect(move());
        expectDelivery(consumer(queue), "job", 2);
        expectQueue(queue("out"));
    }

    public void consumerClosedBeforeCommit() throws Exception {
        Session session = closeConsumerMidTransaction();
        session.commit();
        MessageConsumer heir = consumer(queue);
        expectDelivery(heir, "b", 1);
        expectNothing(heir);
    }

    public void consumerClosedBeforeRollback() throws Exception {
        Session session = closeConsumerMidTransaction();
        session.rollback();
        MessageConsumer heir = consumer(queue);
        expectDelivery(heir, "a", 2);
        expectDelivery(heir, "b", 1);
        expectNothing(heir);
    }

    /** What Spring does when it caches nothing. */
    public void aConsumerForEveryMessage() throws Exception {
        send(queue, numbers(0, 5));
        Session session = session(TX);
        for (String body : numbers(0, 5)) {
            MessageConsumer consumer = session.createConsumer(queue);
            expectDelivery(consumer, body, 1);
            consumer.close();
            session.commit();
        }
        disconnect(session);
        expectQueue(queue);
    }

    public void oneCommitSettlesAQueueAndASubscription() throws Exception {
        Session session = namedSession(TX);
        MessageConsumer worker = session.createConsumer(queue);
        MessageConsumer subscriber = session.createDurableSubscriber(topic, "sub");
        send(queue, "job");
        send(topic, "news");
        expect(worker, "job");
        expect(subscriber, "news");
        session.rollback();
        expectDelivery(worker, "job", 2);
        expectDelivery(subscriber, "news", 2);
        session.commit();
        disconnect(session);
        expectNothing(consumer(queue), namedSession(AUTO).createDurableSubscriber(topic, "sub"));
    }

    public void sessionsOfOneConnectionAreIndependent() throws Exception {
        Session first = session(TX);
        Session second = session(connectionOf(first), TX);
        Session third = session(connectionOf(first), TX);
        send(first, queue, "first");
        send(second, queue, "second");
        send(third, queue, "third");
        third.commit();
        second.close();
        first.commit();
        expectQueue(queue, "third", "first");
    }

    public void individualAcksInATransaction() throws Exception {
        send(queue, numbers(0, 6));
        Session session = session(TX, prefetch(2), "jms.transactedIndividualAck=true");
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, numbers(0, 4));
        session.commit();
        expect(consumer, "4");
        disconnect(session);
        expectQueue(queue, "4", "5");
    }

    public void nonBlockingRedeliveryLetsOthersPass() throws Exception {
        send(queue, "retried");
        Session session = session(TX, "jms.nonBlockingRedelivery=true", "jms.redeliveryPolicy.initialRedeliveryDelay=1500");
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "retried");
        send(queue, "passing");
        session.rollback();
        expect(consumer, "passing");
        session.commit();
        expectDelivery(consumer, "retried", 2);
        session.commit();
        disconnect(session);
        expectQueue(queue);
    }

    public void retriesInsideOneConsumerCountOnceForTheNext() throws Exception {
        send(queue, "job");
        Session session = session(TX);
        MessageConsumer consumer = session.createConsumer(queue);
        for (int count = 1; count <= 3; count++) {
            expectDelivery(consumer, "job", count);
            session.rollback();
        }
        disconnect(session);
        expectDelivery(consumer(queue), "job", 2);
    }

    public void pullingConsumerRollsBackAndGoesOn() throws Exception {
        send(queue, "a", "b");
        Session session = session(TX, prefetch(0));
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "a");
        session.rollback();
        expectOnly(consumer, "a", "b");
        session.commit();
        disconnect(session);
        expectQueue(queue);
    }

    public void windowOfOneSurvivesRollbacks() throws Exception {
        send(queue, numbers(0, 6));
        Session session = session(TX, prefetch(1));
        MessageConsumer consumer = session.createConsumer(queue);
        for (int from = 0; from < 6; from += 2) {
            expect(consumer, numbers(from, from + 2));
            session.rollback();
            expect(consumer, numbers(from, from + 2));
            session.commit();
        }
        disconnect(session);
        expectQueue(queue);
    }

    private Session closeConsumerMidTransaction() throws Exception {
        send(queue, "a", "b");
        Session session = session(TX);
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "a");
        consumer.close();
        return session;
    }

    private Session move() throws Exception {
        send(queue, "job");
        Session session = session(TX);
        expect(session.createConsumer(queue), "job");
        send(session, queue("out"), "result");
        return session;
    }
}
