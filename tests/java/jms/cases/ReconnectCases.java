package cases;

import java.io.IOException;
import javax.jms.*;
import kit.Fixture;
import kit.Relay;

/** A failover client that loses its socket and comes back to the same broker. */
public class ReconnectCases extends Fixture {
    private final Relay relay;

    public ReconnectCases() throws IOException {
        relay = relay();
    }

    public void resendIsStoredOnce() throws Exception {
        Session session = reconnecting(AUTO);
        MessageProducer producer = session.createProducer(queue);
        MessageConsumer consumer = consumer(queue);
        relay.loseReplies();
        var sending = inBackground(() -> producer.send(session.createTextMessage("in doubt")));
        expect(consumer, "in doubt");
        relay.cut();
        sending.get();
        producer.send(session.createTextMessage("next"));
        expectOnly(consumer, "next");
    }

    /** The broker still believes in the old socket, and in the client id that came by it. */
    public void lostSendArrivesPastAHalfOpenConnection() throws Exception {
        Session session = reconnecting(AUTO, "jms.clientID=" + id);
        MessageProducer producer = session.createProducer(queue);
        relay.loseRequests();
        var sending = inBackground(() -> producer.send(session.createTextMessage("lost")));
        Thread.sleep(QUIET);
        relay.cut();
        sending.get();
        expectQueue(queue, "lost");
    }

    public void openTransactionIsReplayed() throws Exception {
        Session session = reconnecting(TX);
        send(session, queue, "a", "b");
        sync(session);
        reconnect(session);
        send(session, queue, "c");
        session.commit();
        expectQueue(queue, "a", "b", "c");
    }

    public void transactionThatReceivedIsRolledBackWhole() throws Exception {
        send(queue, "job");
        Session session = reconnecting(TX);
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "job");
        send(session, queue("out"), "first try");
        reconnect(session);
        refused(TransactionRolledBackException.class, session::commit);
        check(expect(consumer, "job").getJMSRedelivered(), "the job is not marked redelivered");
        send(session, queue("out"), "second try");
        session.commit();
        disconnect(session);
        expectQueue(queue("out"), "second try");
        expectQueue(queue);
    }

    public void consumerResumesAtItsUnacked() throws Exception {
        send(queue, "a", "b");
        Session session = reconnecting(CLIENT);
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "a").acknowledge();
        expect(consumer, "b");
        sync(session);
        reconnect(session);
        send(queue, "c");
        expectDelivery(consumer, "b", 2);
        expectDelivery(consumer, "c", 1).acknowledge();
        disconnect(session);
        expectQueue(queue);
    }

    public void waitingPullIsReplayed() throws Exception {
        Session session = reconnecting(AUTO, prefetch(0));
        MessageConsumer consumer = session.createConsumer(queue);
        var pull = inBackground(() -> expect(consumer, "late"));
        Thread.sleep(QUIET);
        reconnect(session);
        send(queue, "late");
        pull.get();
    }

    public void subscribersComeBack() throws Exception {
        Session session = reconnecting(AUTO, "jms.clientID=" + id);
        MessageConsumer plain = session.createConsumer(topic, "n = 1");
        MessageConsumer durable = session.createDurableSubscriber(topic, "sub");
        reconnect(session);
        send(topic, msg("2").with("n", 2), msg("1").with("n", 1));
        expect(durable, "2", "1");
        expectOnly(plain, "1");
    }

    public void temporaryQueueSurvives() throws Exception {
        Session session = reconnecting(AUTO);
        TemporaryQueue replies = session.createTemporaryQueue();
        MessageConsumer consumer = session.createConsumer(replies);
        reconnect(session);
        send(session(AUTO, "jms.watchTopicAdvisories=false"), replies, "reply");
        expectOnly(consumer, "reply");
    }

    private Session reconnecting(int mode, String... options) throws JMSException {
        return session(connectTo("failover:(" + relay.url() + ")", options), mode);
    }

    private void reconnect(Session session) throws Exception {
        reconnectAfter(session, relay::cut);
    }
}
