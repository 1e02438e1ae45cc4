package cases;

import java.io.IOException;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.*;
import kit.Fixture;
import kit.Relay;

/** A lost socket costs a failover client neither a message nor its producer's window. Classic promises neither. */
public class InterruptionCases extends Fixture {
    private static final int WINDOW = 16 * 1024;

    private final Relay relay;

    public InterruptionCases() throws IOException {
        relay = relay();
    }

    public void clientWithoutRedeliveriesIsShownAllThatItHadPrefetched() throws Exception {
        send(queue, numbers(0, 5));
        Session session = reconnecting(TX, redeliveries(0));
        MessageConsumer consumer = session.createConsumer(queue);
        expectBuffered(consumer, 5);
        reconnectAfter(session, relay::cut);
        for (String body : numbers(0, 5)) {
            check(expect(consumer, body).getJMSRedelivered(), body + " is not marked redelivered");
            session.commit();
        }
    }

    public void messageThatCrashesItsClientIsStillGivenUp() throws Exception {
        send(queue, traced("poison"), traced("innocent"), traced("failing"));
        MessageConsumer dead = deadLetters();
        Session crashing = session(TX);
        MessageConsumer first = crashing.createConsumer(queue);
        expectBuffered(first, 3);
        expect(first, "poison");
        kill(crashing);

        Session session = session(TX, redeliveries(0));
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "innocent");
        session.commit();
        expect(consumer, "failing");
        session.rollback();
        check(!expectOnly(dead, "poison", "failing").propertyExists("redeliveryDelay"), "the excuse was stored");
    }

    public void windowOutlastsLostSends() throws Exception {
        losesItsWindowAndGoesOn(4096, 3);
    }

    public void windowOutlastsALostSendThatIsLarger() throws Exception {
        losesItsWindowAndGoesOn(5 * WINDOW, 1);
    }

    public void windowStillLimitsAfterReconnects() throws Exception {
        Session session = windowed();
        AtomicInteger sent = keepSending(session, queue("block"), 3072);
        int perWindow = WINDOW / 4096;
        eventually("a full window", () -> sent.get() >= perWindow);
        for (int round = 0; round < 3; round++) {
            Thread.sleep(QUIET);
            int before = sent.get();
            reconnectAfter(session, relay::cut);
            eventually("another window", () -> sent.get() >= before + perWindow);
        }
        Thread.sleep(4 * QUIET);
        check(sent.get() <= 4 * perWindow + 4, sent + " messages were sent to a full queue");
    }

    private void losesItsWindowAndGoesOn(int bytes, int rounds) throws Exception {
        Session session = windowed();
        AtomicInteger sent = keepSending(session, topic, bytes);
        for (int round = 0; round < rounds; round++) {
            relay.loseRequests();
            eventually("the producer to wait", stopped(sent));
            int before = sent.get();
            reconnectAfter(session, relay::cut);
            eventually("the producer to go on", () -> sent.get() > before + 20);
        }
    }

    private static Callable<Boolean> stopped(AtomicInteger sent) {
        return () -> {
            int before = sent.get();
            Thread.sleep(QUIET);
            return sent.get() == before;
        };
    }

    /** Counts the sends, which go on until the connection is closed. */
    private static AtomicInteger keepSending(Session session, Destination to, int bytes) throws JMSException {
        MessageProducer producer = session.createProducer(to);
        AtomicInteger sent = new AtomicInteger();
        inBackground(() -> {
            while (true) {
                BytesMessage message = session.createBytesMessage();
                message.writeBytes(new byte[bytes]);
                producer.send(message);
                sent.incrementAndGet();
                Thread.sleep(10);
            }
        });
        return sent;
    }

    private Session windowed() throws JMSException {
        return reconnecting(AUTO, "jms.useAsyncSend=true&jms.producerWindowSize=" + WINDOW);
    }

    private Session reconnecting(int mode, String option) throws JMSException {
        return session(connectTo("failover:(" + relay.url() + ")", option), mode);
    }
}
