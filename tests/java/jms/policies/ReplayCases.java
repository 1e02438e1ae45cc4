package cases;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import javax.jms.*;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import kit.Branch;
import kit.Fixture;
import kit.Relay;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.TransactionInfo;
import org.apache.activemq.transport.DefaultTransportListener;
import org.apache.activemq.transport.Transport;
import org.apache.activemq.transport.TransportFilter;

/** Transactions are all or nothing, however their connections break or close. Classic does not promise this. */
public class ReplayCases extends Fixture {
    private static final String[] JOBS = numbers(0, 12);

    private final Relay relay = relay();
    private final String failover = "failover:(" + relay.url() + ")";
    private final Queue out = queue("out");
    private final Branch branch = new Branch(id, "1");

    public ReplayCases() throws IOException {}

    public void branchThatOnlySentCarriesOn() throws Exception {
        XASession session = xaSessionTo(failover);
        session(connectionOf(session), AUTO).createConsumer(queue);
        session.getXAResource().start(branch, XAResource.TMNOFLAGS);
        send(session, out, "a");
        reconnectAfter(session, relay::cut);
        send(session, out, "b");
        session.getXAResource().end(branch, XAResource.TMSUCCESS);
        reconnectAfter(session, relay::cut);
        commit(session, branch);
        expectQueue(out, "a", "b");
    }

    public void branchThatConsumedIsRefusedAndTheNextCommits() throws Exception {
        send(queue, "job");
        XASession session = xaSessionTo(failover);
        MessageConsumer consumer = session.createConsumer(queue);
        branch.run(session, () -> send(session, out, text(next(consumer)) + " 1"));
        reconnectAfter(session, relay::cut);
        expectRolledBack(session);
        Branch second = new Branch(id, "2");
        second.run(session, () -> send(session, out, text(next(consumer)) + " 2"));
        commit(session, second);
        disconnect(session);
        expectQueue(out, "job 2");
        expectQueue(queue);
    }

    public void branchWhoseConsumerHasClosedIsRefused() throws Exception {
        send(queue, "job");
        XASession session = xaSessionTo(failover);
        MessageConsumer consumer = session.createConsumer(queue);
        branch.run(session, () -> send(session, out, text(next(consumer))));
        consumer.close();
        reconnectAfter(session, relay::cut);
        expectRolledBack(session);
        expectQueue(out);
        expectQueue(queue, "job");
    }

    /** The client replays only what follows the resumption, of which the broker has heard nothing. */
    public void resumedBranchIsRefused() throws Exception {
        XASession session = xaSessionTo(failover);
        XAResource resource = session.getXAResource();
        MessageProducer producer = session.createProducer(out);
        resource.start(branch, XAResource.TMNOFLAGS);
        producer.send(session.createTextMessage("first"));
        resource.end(branch, XAResource.TMSUSPEND);
        relay.loseRequests();
        resource.start(branch, XAResource.TMRESUME);
        producer.send(session.createTextMessage("second"));
        reconnectAfter(session, relay::cut);
        resource.end(branch, XAResource.TMSUCCESS);
        expectRolledBack(session);
        expectQueue(out);
    }

    public void joinedBranchIsRefusedIfItsFounderReconnects() throws Exception {
        XASession founder = xaSessionTo(failover);
        join(founder, xaSession());
        reconnectAfter(founder, relay::cut);
        expectRolledBack(founder);
        expectQueue(out);
    }

    public void joinedBranchIsRefusedIfItsJoinerReconnects() throws Exception {
        XASession founder = xaSession();
        XASession joiner = xaSessionTo(failover);
        join(founder, joiner);
        reconnectAfter(joiner, relay::cut);
        expectRolledBack(founder);
        expectQueue(out);
    }

    public void joinedBranchOutlastsTheCloseOfItsFounder() throws Exception {
        XASession founder = xaSession();
        XASession joiner = xaSession();
        join(founder, joiner);
        disconnect(founder);
        commit(joiner, branch);
        expectQueue(out, "founder", "joiner");
    }

    public void joinedBranchOutlastsTheCloseOfItsJoiner() throws Exception {
        XASession founder = xaSession();
        XASession joiner = xaSession();
        join(founder, joiner);
        disconnect(joiner);
        commit(founder, branch);
        expectQueue(out, "founder", "joiner");
    }

    /** The link breaks after the client has last looked, so it sends the commit behind the replay. */
    public void commitWhoseAcknowledgementWasLostIsRefused() throws Exception {
        send(queue, "job");
        ActiveMQConnection connection = breakingBeforeItsFirstCommit();
        Session session = session(connection, TX);
        MessageConsumer consumer = session.createConsumer(queue);
        send(session, out, text(next(consumer)) + " 1");
        relay.loseRequests();
        refused(TransactionRolledBackException.class, session::commit);
        send(session, out, text(next(consumer)) + " 2");
        session.commit();
        connection.close();
        expectQueue(out, "job 2");
        expectQueue(queue);
    }

    public void commitThatOnlySentCarriesOnBesideAConsumer() throws Exception {
        send(queue, "job");
        ActiveMQConnection connection = breakingBeforeItsFirstCommit();
        Session session = session(connection, TX);
        send(session, out, "a");
        expect(session(connection, AUTO).createConsumer(queue), "job");
        relay.loseRequests();
        session.commit();
        connection.close();
        expectQueue(out, "a");
    }

    public void commitThatOnlySentCarriesOnInTheSessionOfAnIdleConsumer() throws Exception {
        Session session = session(connectTo(failover), TX);
        session.createConsumer(queue);
        send(session, out, "a");
        send(session, out, "b");
        reconnectAfter(session, relay::cut);
        session.commit();
        expectQueue(out, "a", "b");
    }

    public void staleBatchIsCommittedOnce() throws Exception {
        copyPastAStaleBatch(3, redeliveries(6));
    }

    public void staleBatchThatIsTakenInOtherSizesIsCommittedOnce() throws Exception {
        copyPastAStaleBatch(2, redeliveries(6));
    }

    public void staleBatchThatIsTakenWithItsSecondCopyIsCommittedOnce() throws Exception {
        copyPastAStaleBatch(5, redeliveries(6));
    }

    public void staleBatchThatIsRetriedForEverIsCommittedOnce() throws Exception {
        copyPastAStaleBatch(5, redeliveries(-1));
    }

    public void staleBatchThatIsAcknowledgedLeavesNothingInFlight() throws Exception {
        settlePastAStaleBatch(3, false);
    }

    public void staleBatchThatIsAcknowledgedInOtherSizesLeavesNothingInFlight() throws Exception {
        settlePastAStaleBatch(2, false);
    }

    public void staleBatchThatIsRejectedLeavesNothingInFlight() throws Exception {
        settlePastAStaleBatch(3, true);
    }

    private void copyPastAStaleBatch(int batch, String option) throws Exception {
        Session session = session(connectTo(failover, option, "jms.checkForDuplicates=true"), TX);
        MessageConsumer consumer = withStaleBatch(session, session::rollback);
        List<String> copied = new ArrayList<>(List.of("1"));
        while (copied.size() < JOBS.length) {
            List<String> taken = new ArrayList<>(List.of(text(next(consumer))));
            for (Message more; taken.size() < batch && (more = consumer.receive(QUIET)) != null; ) {
                taken.add(text(more));
            }
            try {
                send(session, out, taken.toArray(String[]::new));
                session.commit();
                copied.addAll(taken);
            } catch (JMSException refusal) {
                session.rollback();
            }
        }
        same("committed", Arrays.stream(JOBS).sorted().toList(), copied.stream().sorted().toList());
        disconnect(session);
        expectQueue(out, copied.toArray(String[]::new));
        expectQueue(queue);
    }

    /** With one redelivery allowed, a second recover() rejects the batch. */
    private void settlePastAStaleBatch(int batch, boolean rejects) throws Exception {
        Session session = session(connectTo(failover, redeliveries(1), "jms.checkForDuplicates=true"), CLIENT);
        MessageConsumer consumer = withStaleBatch(session, session::recover);
        Set<String> seen = new HashSet<>();
        for (boolean first = true; first || browse(queue, null).length > 0; first = false) {
            Message last = next(consumer);
            seen.add(text(last));
            Message more;
            for (int taken = 1; taken < batch && (more = consumer.receive(QUIET)) != null; taken++) {
                seen.add(text(more));
            }
            if (first && rejects) {
                session.recover();
            } else {
                last.acknowledge();
            }
            sync(session);
        }
        same("received", Set.of(JOBS), seen);
    }

    /** The client keeps 0, 1 and 2 through a reconnect, to redeliver them, although another moves 1 to out meanwhile. */
    private MessageConsumer withStaleBatch(Session session, Action undo) throws Exception {
        for (String job : JOBS) {
            send(queue, msg(job).with("job", job));
        }
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "0", "1", "2");
        Session other = session(TX);
        MessageConsumer picky = other.createConsumer(queue, "job = '1'");
        connectionOf(session).getRedeliveryPolicy().setInitialRedeliveryDelay(1500);
        undo.run();
        connectionOf(session).getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        reconnectAfter(session, () -> {
            relay.refuse(true);
            relay.cut();
            send(other, out, text(next(picky)));
            other.commit();
            relay.refuse(false);
        });
        return consumer;
    }

    private ActiveMQConnection breakingBeforeItsFirstCommit() throws JMSException {
        CountDownLatch resumed = new CountDownLatch(1);
        ActiveMQConnection connection = (ActiveMQConnection) new ActiveMQConnectionFactory(failover) {
            @Override
            protected Transport createTransport() throws JMSException {
                return new TransportFilter(super.createTransport()) {
                    @Override
                    public Object request(Object command) throws IOException {
                        if (command instanceof TransactionInfo info
                                && info.getType() == TransactionInfo.COMMIT_ONE_PHASE
                                && resumed.getCount() > 0) {
                            relay.cut();
                            await(resumed);
                        }
                        return super.request(command);
                    }
                };
            }
        }.createConnection(System.getenv("JMS_USER"), System.getenv("JMS_PASSWORD"));
        connection.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        connection.start();
        connection.addTransportListener(new DefaultTransportListener() {
            @Override
            public void transportResumed() {
                resumed.countDown();
            }
        });
        return connection;
    }

    private static void await(CountDownLatch resumed) throws IOException {
        try {
            check(resumed.await(PATIENCE, TimeUnit.MILLISECONDS), "the client never reconnected");
        } catch (InterruptedException e) {
            throw new IOException(e);
        }
    }

    private void join(XASession founder, XASession joiner) throws Exception {
        branch.run(founder, () -> send(founder, out, "founder"));
        joiner.getXAResource().start(branch, XAResource.TMJOIN);
        send(joiner, out, "joiner");
        joiner.getXAResource().end(branch, XAResource.TMSUCCESS);
    }

    private static void commit(XASession session, Branch branch) throws XAException {
        same("vote", XAResource.XA_OK, session.getXAResource().prepare(branch));
        session.getXAResource().commit(branch, false);
    }

    private void expectRolledBack(XASession session) {
        XAException refusal = refused(XAException.class, () -> session.getXAResource().prepare(branch));
        same("errorCode", XAException.XA_RBROLLBACK, refusal.errorCode);
    }
}
