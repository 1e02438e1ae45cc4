package cases;

import javax.jms.*;
import kit.Fixture;
import kit.Relay;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.openwire.OpenWireFormat;
import org.apache.activemq.transport.tcp.TcpTransport;

/** OpenWire negotiation, send modes and liveness. */
public class WireCases extends Fixture {
    private static final String[] SHORT_KEEP_ALIVE = {
        "wireFormat.maxInactivityDuration=2000", "wireFormat.maxInactivityDurationInitalDelay=2000"};

    public void tightCachedIsTheDefault() throws Exception {
        OpenWireFormat format = exchange();
        same("version", 12, format.getVersion());
        check(format.isTightEncodingEnabled() && format.isCacheEnabled(), "tight encoding or the cache was declined");
    }

    public void loose() throws Exception {
        exchange("wireFormat.tightEncodingEnabled=false");
    }

    public void uncached() throws Exception {
        exchange("wireFormat.cacheEnabled=false");
    }

    public void looseAndUncached() throws Exception {
        exchange("wireFormat.tightEncodingEnabled=false", "wireFormat.cacheEnabled=false");
    }

    /** Both sides must ask for the prefix to go. Either answer is fine if the broker then keeps to it. */
    public void sizePrefixDisabled() throws Exception {
        exchange("wireFormat.sizePrefixDisabled=true");
    }

    /** Every transaction id and producer id takes a cache slot, so slots get reused. (The client needs over 100.) */
    public void cacheWrapsAround() throws Exception {
        Session session = session(TX, "wireFormat.cacheSize=128");
        MessageConsumer consumer = session.createConsumer(queue);
        for (String body : numbers(0, 150)) {
            send(session, queue, msg(body).nonPersistent());
            session.commit();
            same("JMSDestination", queue, expect(consumer, body).getJMSDestination());
        }
    }

    public void asyncSendsSurviveAnImmediateClose() throws Exception {
        Session session = session(AUTO, "jms.useAsyncSend=true");
        send(session, queue, numbers(0, 200));
        disconnect(session);
        expectQueue(queue, numbers(0, 200));
    }

    /** The producer stops after 8 KiB unless the broker returns credit with ProducerAck. */
    public void producerWindow() throws Exception {
        Session session = session(AUTO, "jms.useAsyncSend=true", "jms.producerWindowSize=8192");
        send(session, queue, numbers(0, 100));
        expectQueue(queue, numbers(0, 100));
    }

    public void sendTimeout() throws Exception {
        Relay relay = relay();
        Session session = session(connectTo(relay.url(), "jms.sendTimeout=2000"), AUTO);
        MessageProducer producer = session.createProducer(queue);
        producer.send(session.createTextMessage("receipted"));
        writeOff(session);
        relay.loseReplies();
        refused(JMSException.class, () -> producer.send(session.createTextMessage("in doubt")));
        expectQueue(queue, "receipted", "in doubt");
    }

    public void keepAliveHoldsAnIdleConnection() throws Exception {
        MessageConsumer consumer = consumer(queue, SHORT_KEEP_ALIVE);
        Thread.sleep(6500);
        send(queue, "still there");
        expect(consumer, "still there");
    }

    public void silentClientIsDropped() throws Exception {
        send(queue, "held");
        Relay relay = relay();
        Session session = session(connectTo(relay.url(), SHORT_KEEP_ALIVE), CLIENT);
        expect(session.createConsumer(queue), "held");
        writeOff(session);
        relay.loseRequests();
        expectDelivery(consumer(queue), "held", 2);
    }

    public void version10() throws Exception {
        same("version", 10, exchange("wireFormat.version=10", "wireFormat.tightEncodingEnabled=false").getVersion());
    }

    public void version11() throws Exception {
        same("version", 11, exchange("wireFormat.version=11", "wireFormat.cacheEnabled=false").getVersion());
    }

    /** Passes messages both ways between a connection with these options and one with the defaults. */
    private OpenWireFormat exchange(String... options) throws Exception {
        ActiveMQConnection connection = connect(options);
        Session session = session(connection, TX);
        String big = "é".repeat(40_000);
        send(session, queue("out"), msg("small").with("n", 1L << 40).group("g").ttl(600_000), msg(big));
        send(queue, msg("small").with("JMSCorrelationID", "é"), msg(big));
        MessageConsumer inward = session.createConsumer(queue);
        same("JMSCorrelationID", "é", expect(inward, "small").getJMSCorrelationID());
        expect(inward, big);
        session.commit();
        MessageConsumer outward = consumer(queue("out"));
        same("property", 1L << 40, expect(outward, "small").getObjectProperty("n"));
        expect(outward, big);
        return (OpenWireFormat) connection.getTransport().narrow(TcpTransport.class).getWireFormat();
    }
}
