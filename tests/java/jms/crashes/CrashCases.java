package cases;

import java.util.HashSet;
import java.util.Set;
import javax.jms.*;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import kit.Branch;
import kit.Fixture;
import kit.Operator;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** What outlives kill -9 of the broker. Needs a failover: URL, one job at a time, and an {@link Operator}. */
public class CrashCases extends Fixture {
    /** The connection dies with the broker, as if its application had crashed too. */
    private static final String MORTAL = "maxReconnectAttempts=0";
    private static final String DELAY = "AMQ_SCHEDULED_DELAY";

    public void durableSubscriptionKeepsItsBacklogAndSelector() throws Exception {
        Session session = namedSession(TX);
        session.createDurableSubscriber(topic, "dropped").close();
        MessageConsumer subscriber = session.createDurableSubscriber(topic, "sub", "n > 0", false);
        send(topic, msg("settled").with("n", 1), msg("kept").with("n", 1));
        expect(subscriber, "settled");
        session.commit();
        session.unsubscribe("dropped");
        disconnect(session);
        Operator.crash();
        send(topic, msg("unselected").with("n", 0), msg("later").with("n", 1));
        Session returned = namedSession(AUTO);
        expectOnly(returned.createDurableSubscriber(topic, "sub", "n > 0", false), "kept", "later");
        refused(InvalidDestinationException.class, () -> returned.unsubscribe("dropped"));
    }

    public void unpreparedBranchCommitsOnlyIfItsReplayIsWhole() throws Exception {
        Queue out = queue("out");
        send(queue, "job");
        Branch sent = new Branch(id, "sent");
        XASession sender = xaSession();
        sent.run(sender, () -> send(sender, out, "sent"));
        Branch moved = new Branch(id, "moved");
        XASession mover = xaSession();
        MessageConsumer consumer = mover.createConsumer(queue);
        moved.run(mover, () -> send(mover, out, text(next(consumer))));
        consumer.close();
        Branch joined = new Branch(id, "joined");
        XASession founder = xaSession();
        XASession joiner = xaSession();
        joined.run(founder, () -> send(founder, out, "founder"));
        joiner.getXAResource().start(joined, XAResource.TMJOIN);
        send(joiner, out, "joiner");
        joiner.getXAResource().end(joined, XAResource.TMSUCCESS);
        disconnect(joiner);
        Operator.crash();
        refused(XAException.class, () -> mover.getXAResource().prepare(moved));
        refused(XAException.class, () -> founder.getXAResource().prepare(joined));
        sender.getXAResource().prepare(sent);
        sender.getXAResource().commit(sent, false);
        expectQueue(out, "sent");
        expectQueue(queue, "job");
    }

    public void virtualTopicQueueKeepsFilling() throws Exception {
        Topic virtual = new ActiveMQTopic("VirtualTopic." + id);
        Queue feed = new ActiveMQQueue("Consumer.A.VirtualTopic." + id);
        expectQueue(feed);
        Operator.crash();
        send(virtual, "after");
        expectQueue(feed, "after");
    }

    /** Messages fall due before, during and after the crash. */
    public void schedulesFireOnceAndNeverEarly() throws Exception {
        Session session = session(TX);
        for (int i = 0; i < 40; i++) {
            send(session, queue, msg(String.valueOf(i)).with(DELAY, 100L + 50 * i).with("delay", 100L + 50 * i));
        }
        send(session, queue("ticks"), msg("tick").with("AMQ_SCHEDULED_PERIOD", 100L).with("AMQ_SCHEDULED_REPEAT", 14));
        session.commit();
        Thread.sleep(500);
        Operator.crash();
        MessageConsumer consumer = consumer(queue);
        Set<String> bodies = new HashSet<>();
        while (bodies.size() < 40) {
            Message got = next(consumer);
            check(bodies.add(text(got)), text(got) + " fired twice");
            check(System.currentTimeMillis() >= got.getJMSTimestamp() + got.getLongProperty("delay"), "fired early");
        }
        MessageConsumer ticks = consumer(queue("ticks"));
        Set<String> ids = new HashSet<>();
        while (ids.size() < 15) {
            check(ids.add(next(ticks).getJMSMessageID()), "two repeats share a JMSMessageID");
        }
        expectNothing(consumer, ticks);
    }

    public void preparedBranchesStayInDoubt() throws Exception {
        Branch committed = prepareMove("committed");
        Branch abandoned = prepareMove("abandoned");
        Operator.crash();
        XASession manager = xaSession();
        check(committed.isInDoubt(manager) && abandoned.isInDoubt(manager), "recover does not list both branches");
        same("browsed", new String[0], browse(queue("out"), null));
        expectQueue(queue("*.in"));
        manager.getXAResource().commit(committed, false);
        manager.getXAResource().rollback(abandoned);
        Operator.crash();
        check(!committed.isInDoubt(manager) && !abandoned.isInDoubt(manager), "recover lists a finished branch");
        expectQueue(queue("out"), "committed");
        expectQueue(queue("*.in"), "abandoned");
    }

    public void managerCommitsWhatItPreparedBeforeTheCrash() throws Exception {
        XASession session = xaSession();
        Branch branch = new Branch(id, "1");
        branch.run(session, () -> send(session, queue, "once"));
        session.getXAResource().prepare(branch);
        reconnectAfter(session, Operator::crash);
        session.getXAResource().commit(branch, false);
        expectQueue(queue, "once");
    }

    public void deadLetterKeepsItsStory() throws Exception {
        Message sent = send(queue, traced("poison"));
        Session session = session(TX, redeliveries(0));
        expect(session.createConsumer(queue), "poison");
        session.rollback();
        disconnect(session);
        Operator.crash();
        Message dead = expectOnly(deadLetters(), "poison");
        same("JMSMessageID", sent.getJMSMessageID(), dead.getJMSMessageID());
        same("original destination", queue, ((ActiveMQMessage) dead).getOriginalDestination());
        check(dead.propertyExists("dlqDeliveryFailureCause"), "dlqDeliveryFailureCause is missing");
        expectQueue(queue);
    }

    public void deliveryCountIsKept() throws Exception {
        send(queue, "job");
        for (int count = 1; count <= 3; count++) {
            Session session = session(CLIENT);
            expectDelivery(session.createConsumer(queue), "job", count);
            disconnect(session);
        }
        Operator.crash();
        expectDelivery(consumer(queue), "job", 4);
    }

    public void openTransactionIsUndoneAndWhatItSawIsFlagged() throws Exception {
        send(queue, "job");
        Session session = session(TX, MORTAL);
        expect(session.createConsumer(queue), "job");
        send(session, queue("out"), "result");
        sync(session);
        writeOff(session);
        Operator.crash();
        check(expectOnly(consumer(queue), "job").getJMSRedelivered(), "the job is not marked redelivered");
        expectQueue(queue("out"));
    }

    public void clientCarriesOnWithItsTransactionAndTemporaryQueue() throws Exception {
        Session session = session(TX);
        TemporaryQueue replies = session.createTemporaryQueue();
        MessageConsumer consumer = session.createConsumer(replies);
        send(session, queue, "before");
        reconnectAfter(session, Operator::crash);
        send(session, queue, "after");
        session.commit();
        expectQueue(queue, "before", "after");
        send(session(AUTO, "jms.watchTopicAdvisories=false"), replies, "reply");
        expectOnly(consumer, "reply");
    }

    public void clientWithoutRedeliveriesIsShownWhatTheCrashFlagged() throws Exception {
        send(queue, numbers(0, 5));
        Session session = session(TX, redeliveries(0));
        MessageConsumer consumer = session.createConsumer(queue);
        expectBuffered(consumer, 5);
        reconnectAfter(session, Operator::crash);
        for (String body : numbers(0, 5)) {
            check(expect(consumer, body).getJMSRedelivered(), body + " is not marked redelivered");
            session.commit();
        }
    }

    private Branch prepareMove(String name) throws Exception {
        send(queue(name + ".in"), name);
        XASession session = xaSession(MORTAL);
        Branch branch = new Branch(id, name);
        branch.run(session, () -> {
            expect(session.createConsumer(queue(name + ".in")), name);
            send(session, queue("out"), name);
        });
        session.getXAResource().prepare(branch);
        writeOff(session);
        return branch;
    }
}
