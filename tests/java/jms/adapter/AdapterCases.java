package cases;

import jakarta.jms.*;
import jakarta.resource.ResourceException;
import jakarta.resource.spi.ManagedConnection;
import jakarta.resource.spi.UnavailableException;
import jakarta.resource.spi.endpoint.MessageEndpoint;
import jakarta.resource.spi.endpoint.MessageEndpointFactory;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import kit.Fixture;
import kit.Operator;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.ra.ActiveMQActivationSpec;
import org.apache.activemq.ra.ActiveMQManagedConnectionFactory;
import org.apache.activemq.ra.ActiveMQResourceAdapter;
import org.apache.activemq.ra.InboundContextSupport;

/** Classic's resource adapter, driven as an application server drives it. Needs what the cases in crashes/ need. */
public class AdapterCases extends Fixture {
    private static final int JOBS = 5000;
    private static final int CRASHES = 4;
    private static final int SHARE = JOBS / CRASHES;

    private final Queue results = queue("results");
    private final TransactionManager manager = new TransactionManager(id);
    private final ActiveMQResourceAdapter adapter = new ActiveMQResourceAdapter();
    private final ActiveMQManagedConnectionFactory outbound = new ActiveMQManagedConnectionFactory();
    private final Set<Integer> attempted = ConcurrentHashMap.newKeySet();
    /** One for each job that may be started, so that the work is not over before the last crash. */
    private final Semaphore permits = new Semaphore(SHARE);
    private final List<Exception> failures = new CopyOnWriteArrayList<>();

    public void tenSessionsDrainAQueueExactlyOnceThroughCrashes() throws Exception {
        fill(queue, numbers(0, JOBS));
        adapter.setServerUrl(url() + "?maxReconnectDelay=100");
        adapter.setInitialRedeliveryDelay(20L);
        adapter.start(Container.bootstrapContext());
        outbound.setResourceAdapter(adapter);
        ActiveMQActivationSpec activation = new ActiveMQActivationSpec();
        activation.setResourceAdapter(adapter);
        activation.setDestinationType(Queue.class.getName());
        activation.setDestination(queue.getQueueName());
        activation.setMaxSessions("10");
        adapter.endpointActivation(new Beans(), activation);
        XAResource recovery = adapter.getXAResources(null)[0];

        for (int crash = 0; crash < CRASHES; crash++) {
            awaitAttempts(crash * SHARE + SHARE / 2);
            Operator.crash();
            manager.recover(recovery);
            permits.release(SHARE);
        }
        awaitAttempts(JOBS);
        eventually("the queue to be empty", () -> manager.isIdle() && browse(queue, null).length == 0);

        same("dead letters", List.of(), List.of(browse(new ActiveMQQueue("ActiveMQ.DLQ"), null)));
        same("failures of the listener", List.of(), failures);
        same("prepared branches", 0, recovery.recover(XAResource.TMSTARTRSCAN).length);
        int[] copies = new int[JOBS];
        for (String result : browse(results, null)) {
            copies[Integer.parseInt(result)]++;
        }
        List<String> wrong =
                IntStream.range(0, JOBS).filter(job -> copies[job] != 1).mapToObj(job -> job + " x" + copies[job]).toList();
        same("jobs without exactly one result", List.of(), wrong);
        check(manager.refused.get() > 0, "no crash interrupted a transaction");
    }

    /** Waits for as long as the work makes progress. */
    private void awaitAttempts(int count) throws Exception {
        for (int seen; (seen = attempted.size()) < count; ) {
            int before = seen;
            eventually("more than " + before + " jobs to be started", () -> attempted.size() > before);
        }
    }

    private final class Beans implements MessageEndpointFactory {
        @Override
        public MessageEndpoint createEndpoint(XAResource inbound) throws UnavailableException {
            return new Bean(inbound);
        }

        @Override
        public MessageEndpoint createEndpoint(XAResource inbound, long timeout) throws UnavailableException {
            return new Bean(inbound);
        }

        @Override
        public boolean isDeliveryTransacted(Method method) {
            return true;
        }

        @Override
        public String getActivationName() {
            return id;
        }

        @Override
        public Class<?> getEndpointClass() {
            return Bean.class;
        }
    }

    /** Sends each job's result: an even job's in the session that delivered it, an odd job's on a connection that joins. */
    private final class Bean implements MessageEndpoint, MessageListener {
        private final XAResource inbound;
        private ManagedConnection second;
        private Session session;
        private MessageProducer producer;
        private TransactionManager.Transaction transaction;
        private boolean commits;
        private boolean onePhase;

        Bean(XAResource inbound) {
            this.inbound = inbound;
        }

        @Override
        public void beforeDelivery(Method method) throws ResourceException {
            transaction = manager.new Transaction();
            commits = false;
            try {
                transaction.enlist(inbound);
            } catch (XAException failure) {
                throw new ResourceException(failure);
            }
        }

        @Override
        public void onMessage(Message message) {
            try {
                int job = Integer.parseInt(text(message));
                if (!attempted.contains(job)) {
                    permits.acquire();
                }
                boolean isFirstAttempt = attempted.add(job);
                if (job % 2 == 0) {
                    var context = InboundContextSupport.getActiveSessionAndProducer();
                    context.getMessageProducer().send(results, context.getSession().createTextMessage(text(message)));
                } else {
                    sendOnSecondConnection(text(message));
                }
                // One job in a hundred fails once. Half of those are even, and half are odd.
                commits = !(isFirstAttempt && (job % 200 == 50 || job % 200 == 151));
                onePhase = job % 3 == 0;
            } catch (Exception failure) {
                failures.add(failure);
            }
        }

        private void sendOnSecondConnection(String result) throws Exception {
            if (second == null) {
                second = outbound.createManagedConnection(null, null);
                session = ((Connection) second.getConnection(null, null)).createSession(true, TX);
                producer = session.createProducer(results);
            }
            transaction.enlist(second.getXAResource());
            producer.send(session.createTextMessage(result));
        }

        @Override
        public void afterDelivery() {
            if (commits) {
                transaction.commit(onePhase);
            } else {
                transaction.rollback();
            }
        }

        @Override
        public void release() {}
    }
}
