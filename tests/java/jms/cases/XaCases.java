package cases;

import javax.jms.*;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import kit.Branch;
import kit.Fixture;

/** XA transactions, with the case in the role of transaction manager. */
public class XaCases extends Fixture {
    private final Queue out = queue("out");
    private final Branch branch = new Branch(id, "1");

    public void twoPhaseCommit() throws Exception {
        XASession session = move();
        same("vote", XAResource.XA_OK, session.getXAResource().prepare(branch));
        expectQueue(out);
        session.getXAResource().commit(branch, false);
        expectMoved(session);
    }

    public void onePhaseCommit() throws Exception {
        XASession session = move();
        session.getXAResource().commit(branch, true);
        expectMoved(session);
    }

    public void rollbackAfterPrepare() throws Exception {
        XASession session = move();
        session.getXAResource().prepare(branch);
        session.getXAResource().rollback(branch);
        check(!branch.isInDoubt(session), "recover lists a branch that was rolled back");
        disconnect(session);
        expectQueue(queue, "job");
        expectQueue(out);
    }

    public void preparedBranchOutlivesItsConnection() throws Exception {
        XASession session = move();
        session.getXAResource().prepare(branch);
        disconnect(session);
        expectQueue(queue);
        XASession manager = xaSession();
        check(branch.isInDoubt(manager), "recover does not list the prepared branch");
        manager.getXAResource().commit(branch, false);
        check(!branch.isInDoubt(manager), "recover lists a branch that was committed");
        expectMoved(manager);
    }

    public void unpreparedBranchDiesWithItsConnection() throws Exception {
        kill(move());
        expectQueue(queue, "job");
        expectQueue(out);
        check(!branch.isInDoubt(xaSession()), "recover lists a branch that was never prepared");
    }

    public void unknownBranchIsNota() throws Exception {
        XAResource resource = xaSession().getXAResource();
        XAException refusal = refused(XAException.class, () -> resource.commit(branch, false));
        same("errorCode", XAException.XAER_NOTA, refusal.errorCode);
    }

    public void secondConnectionJoinsTheBranch() throws Exception {
        XASession session = move();
        XASession joiner = xaSession();
        check(session.getXAResource().isSameRM(joiner.getXAResource()), "two connections name different brokers");
        joiner.getXAResource().start(branch, XAResource.TMJOIN);
        send(joiner, queue("joined"), "joined");
        joiner.getXAResource().end(branch, XAResource.TMSUCCESS);
        session.getXAResource().prepare(branch);
        expectQueue(queue("joined"));
        session.getXAResource().commit(branch, false);
        expectMoved(session);
        expectQueue(queue("joined"), "joined");
    }

    public void suspendedBranchResumesAfterAnother() throws Exception {
        XASession session = xaSession();
        XAResource resource = session.getXAResource();
        MessageProducer producer = session.createProducer(out);
        resource.start(branch, XAResource.TMNOFLAGS);
        producer.send(session.createTextMessage("outer 1"));
        resource.end(branch, XAResource.TMSUSPEND);
        Branch inner = new Branch(id, "2");
        inner.run(session, () -> producer.send(session.createTextMessage("inner")));
        resource.commit(inner, true);
        expectQueue(out, "inner");
        resource.start(branch, XAResource.TMRESUME);
        producer.send(session.createTextMessage("outer 2"));
        resource.end(branch, XAResource.TMSUCCESS);
        resource.commit(branch, true);
        expectQueue(out, "outer 1", "outer 2");
    }

    public void consumerWorksInASecondBranchWhileItsFirstIsPrepared() throws Exception {
        send(queue, "a", "b", "c");
        XASession session = xaSession();
        XAResource resource = session.getXAResource();
        MessageConsumer consumer = session.createConsumer(queue);
        Branch second = new Branch(id, "2");
        branch.run(session, () -> expect(consumer, "a"));
        resource.prepare(branch);
        second.run(session, () -> expect(consumer, "b"));
        resource.prepare(second);
        resource.commit(branch, false);
        resource.commit(second, false);
        disconnect(session);
        expectQueue(queue, "c");
    }

    public void branchWithoutWorkIsReadOnly() throws Exception {
        XASession session = xaSession();
        branch.run(session, () -> {});
        same("vote", XAResource.XA_RDONLY, session.getXAResource().prepare(branch));
        check(!branch.isInDoubt(session), "recover lists a read-only branch");
    }

    public void recoveredBranchCanBeRolledBack() throws Exception {
        XASession session = move();
        session.getXAResource().prepare(branch);
        disconnect(session);
        MessageConsumer waiting = consumer(queue);
        expectNothing(waiting);
        xaSession().getXAResource().rollback(branch);
        check(expectOnly(waiting, "job").getJMSRedelivered(), "the message is not marked redelivered");
        expectQueue(out);
    }

    public void unpreparedBranchCannotCommitInTwoPhases() throws Exception {
        XAResource resource = move().getXAResource();
        refused(XAException.class, () -> resource.commit(branch, false));
        expectQueue(out);
    }

    public void consumerClosedBeforePrepare() throws Exception {
        send(queue, "job", "next");
        XASession session = xaSession();
        branch.run(session, () -> {
            MessageConsumer consumer = session.createConsumer(queue);
            expect(consumer, "job");
            consumer.close();
        });
        session.getXAResource().prepare(branch);
        session.getXAResource().commit(branch, false);
        expectQueue(queue, "next");
    }

    public void preparedPublicationReachesSubscriptionsOnCommit() throws Exception {
        MessageConsumer subscriber = namedSession(AUTO).createDurableSubscriber(topic, "sub");
        XASession session = xaSession();
        branch.run(session, () -> send(session, topic, "news"));
        session.getXAResource().prepare(branch);
        expectNothing(subscriber);
        session.getXAResource().commit(branch, false);
        expectOnly(subscriber, "news");
    }

    private XASession move() throws Exception {
        send(queue, "job");
        XASession session = xaSession();
        branch.run(session, () -> {
            expect(session.createConsumer(queue), "job");
            send(session, out, "result");
        });
        return session;
    }

    private void expectMoved(XASession session) throws Exception {
        disconnect(session);
        expectQueue(out, "result");
        expectQueue(queue);
    }
}
