import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.QueueBrowser;
import jakarta.jms.Session;
import java.net.InetSocketAddress;
import java.util.Collections;
import java.util.Enumeration;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ScheduledMessage;
import org.apache.activemq.TransactionContext;
import org.apache.activemq.advisory.AdvisorySupport;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.RemoveInfo;

/** The comparison's own connection to a broker. It learns when the broker has noticed a cut, and tidies up between runs. */
final class Monitor {
    private static final ActiveMQQueue MARKERS = new ActiveMQQueue("markers");

    final InetSocketAddress broker;
    private final ActiveMQConnection connection;
    private final Session session;
    private final Set<String> departures = ConcurrentHashMap.newKeySet();

    Monitor(InetSocketAddress broker) throws JMSException {
        this.broker = broker;
        String url = "tcp://" + broker.getAddress().getHostAddress() + ":" + broker.getPort() + "?tcpNoDelay=true";
        connection = (ActiveMQConnection) new ActiveMQConnectionFactory(url).createConnection();
        connection.createSession().createConsumer(AdvisorySupport.getConnectionAdvisoryTopic()).setMessageListener(advisory -> {
            if (((ActiveMQMessage) advisory).getDataStructure() instanceof RemoveInfo removal) {
                departures.add(removal.getObjectId().toString());
            }
        });
        session = connection.createSession();
        connection.start();
    }

    void awaitDeparture(String connectionId) throws Exception {
        Wait.until("the broker to notice that a client has gone", () -> departures.remove(connectionId));
    }

    /** Schedules a marker, which fires after all that were scheduled before with the same delay. */
    void awaitSchedules() throws JMSException {
        Message marker = session.createMessage();
        marker.setLongProperty(ScheduledMessage.AMQ_SCHEDULED_DELAY, Messages.DELAY_MS);
        try (MessageProducer producer = session.createProducer(MARKERS); MessageConsumer consumer = session.createConsumer(MARKERS)) {
            producer.send(marker);
            if (consumer.receive(Wait.PATIENCE_MS) == null) {
                throw new IllegalStateException("a scheduled marker never came");
            }
        }
    }

    int deadLetters(String run) throws JMSException {
        try (QueueBrowser browser = session.createBrowser((ActiveMQQueue) Target.DEAD.in(run), "run = '" + run + "'")) {
            return Collections.list((Enumeration<?>) browser.getEnumeration()).size();
        }
    }

    /** Removes what runs share: prepared branches and dead letters. */
    void tidy(String run) throws JMSException, XAException {
        XAResource resource = new TransactionContext(connection);
        for (Xid prepared : resource.recover(XAResource.TMSTARTRSCAN)) {
            resource.rollback(prepared);
        }
        connection.destroyDestination(Target.DEAD.in(run));
    }
}
