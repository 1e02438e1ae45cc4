import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConsumerBrokerExchange;
import org.apache.activemq.broker.TransportConnector;
import org.apache.activemq.broker.region.AbstractRegion;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DestinationFilter;
import org.apache.activemq.broker.region.MessageReference;
import org.apache.activemq.broker.region.PrefetchSubscription;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.broker.region.RegionBroker;
import org.apache.activemq.broker.region.Subscription;
import org.apache.activemq.broker.region.cursors.PendingList;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.broker.region.policy.VMPendingQueueMessageStoragePolicy;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;

/**
 * The reference broker, with its scheduler on and the same policies as {@link Ferry}. Clients reach it over TCP. It runs in
 * this process so that the comparison can see when it has finished dispatching, and {@link Difference} what state it is in.
 */
final class Classic {
    final InetSocketAddress address;
    private final BrokerService broker = new BrokerService();
    /** The messages that each consumer has said its application has had. */
    private final Map<ConsumerId, Set<MessageId>> reported = new ConcurrentHashMap<>();

    Classic(InetAddress host, Path directory) throws Exception {
        broker.setDataDirectoryFile(directory.toFile());
        broker.setUseJmx(false);
        broker.setUseShutdownHook(false);
        broker.setSchedulerSupport(true);
        ((KahaDBPersistenceAdapter) broker.getPersistenceAdapter()).setJournalDiskSyncStrategy("never");

        PolicyEntry ranked = new PolicyEntry();
        ranked.setQueue("*.ranked");
        ranked.setPrioritizedMessages(true);
        PolicyEntry tight = new PolicyEntry();
        tight.setQueue("*.tight");
        tight.setMemoryLimit((long) Target.TIGHT_MESSAGES * Target.TIGHT_BODY_BYTES);
        tight.setPendingQueuePolicy(new VMPendingQueueMessageStoragePolicy());
        PolicyMap policies = new PolicyMap();
        policies.setPolicyEntries(List.of(ranked, tight));
        broker.setDestinationPolicy(policies);

        broker.setPlugins(new BrokerPlugin[] {next -> new BrokerFilter(next) {
            @Override
            public void acknowledge(ConsumerBrokerExchange exchange, MessageAck ack) throws Exception {
                noteReported(ack);
                super.acknowledge(exchange, ack);
            }
        }});
        TransportConnector connector = broker.addConnector("tcp://" + host.getHostAddress() + ":0");
        broker.start();
        address = new InetSocketAddress(host, connector.getServer().getSocketAddress().getPort());
    }

    void stop() throws Exception {
        broker.stop();
    }

    /** Whether no queue has dispatching left to do, and all the sends that clients still wait for are held by a full queue. */
    boolean isIdle(String run, int unconfirmedSends) {
        Queue tight = queue(Target.TIGHT.in(run));
        int held = tight == null ? 0 : Private.<Map<?, ?>>field(tight, "messagesWaitingForSpace").size();
        if (held != unconfirmedSends || held > 0 && size(Target.TIGHT.in(run)) < Target.TIGHT_MESSAGES) {
            return false;
        }
        return queues(run).stream().allMatch(queue -> Private.<AtomicLong>field(queue, "pendingWakeups").get() == 0);
    }

    boolean hasSchedules() throws Exception {
        return broker.getJobSchedulerStore().getJobScheduler("JMS").getNextScheduleTime() > 0;
    }

    /** Does now what Classic otherwise does every 30 seconds. */
    void expireMessages(String run) {
        for (Queue queue : queues(run)) {
            queue.browse();
        }
    }

    /** Removes a run's destinations, each of which would keep its memory and its timer. */
    void forget(String run) throws Exception {
        for (ActiveMQDestination destination : broker.getBroker().getDestinations()) {
            if (destination.getPhysicalName().contains(run + ".") && !destination.isPattern()) {
                broker.getBroker().removeDestination(broker.getAdminConnectionContext(), destination, 1);
            }
        }
        reported.clear();
    }

    boolean exists(ActiveMQDestination destination) {
        return queue(destination) != null;
    }

    /** All that the queue holds, delivered or not. */
    long size(ActiveMQDestination destination) {
        Queue queue = queue(destination);
        return queue == null ? 0 : queue.getDestinationStatistics().getMessages().getCount();
    }

    /** Whether the queue holds a message that no consumer has. */
    boolean hasWaiting(ActiveMQDestination destination) {
        Queue queue = queue(destination);
        return queue != null && size(destination) > queue.getDestinationStatistics().getInflight().getCount();
    }

    /** The owner of a message group, if it has one with room for a message. */
    ConsumerId readyOwner(ActiveMQDestination destination, String group) {
        Queue queue = queue(destination);
        ConsumerId owner = queue == null ? null : queue.getMessageGroupOwners().get(group);
        return owner == null || subscription(owner).isFull() ? null : owner;
    }

    /** Whether held() knows about the consumer. It does not for a subscriber that is not durable. */
    boolean tracks(ConsumerId consumer) {
        return subscription(consumer) instanceof PrefetchSubscription;
    }

    /** What the consumer has been sent and has not finally acknowledged, in the order it was sent. */
    List<MessageReference> held(ConsumerId consumer) {
        return subscription(consumer) instanceof PrefetchSubscription subscription
                ? List.copyOf(Private.<List<MessageReference>>field(subscription, "dispatched"))
                : List.of();
    }

    /** Whether the queue would still deliver in the order of storage if the consumer gave back what it holds. */
    boolean returnKeepsOrder(ConsumerId consumer, ActiveMQDestination destination) {
        Queue queue = queue(destination);
        if (queue == null) {
            return true;
        }
        Object waiting = Private.field(queue, "dispatchPendingList");
        List<MessageReference> order = new ArrayList<>(Private.<PendingList>field(waiting, "redeliveredWaitingDispatch").values());
        order.addAll(held(consumer));
        order.addAll(Private.<PendingList>field(waiting, "pagedInPendingDispatch").values());
        List<MessageReference> stored = new ArrayList<>(Private.<PendingList>field(queue, "pagedInMessages").values());
        order.retainAll(stored);
        stored.retainAll(order);
        if (queue.isPrioritizedMessages()) {
            order.sort(Comparator.comparing(reference -> -reference.getMessage().getPriority()));
        }
        return order.equals(stored);
    }

    /** How far the consumer's window reaches beyond its prefetch and the held messages that it has reported as received. */
    long windowDrift(ConsumerId consumer) {
        if (!(subscription(consumer) instanceof PrefetchSubscription subscription) || subscription.getPrefetchSize() == 0) {
            return 0;
        }
        Set<MessageId> received = reported.getOrDefault(consumer, Set.of());
        return subscription.getPrefetchExtension().get()
                - held(consumer).stream().filter(reference -> received.contains(reference.getMessageId())).count();
    }

    private void noteReported(MessageAck ack) {
        if (!ack.isDeliveredAck() && !ack.isInTransaction()) {
            return;
        }
        List<MessageId> held = held(ack.getConsumerId()).stream().map(MessageReference::getMessageId).toList();
        reported.computeIfAbsent(ack.getConsumerId(), consumer -> ConcurrentHashMap.newKeySet())
                .addAll(held.subList(0, held.indexOf(ack.getLastMessageId()) + 1));
    }

    private Subscription subscription(ConsumerId consumer) {
        Subscription ofQueue = ((AbstractRegion) regions().getQueueRegion()).getSubscriptions().get(consumer);
        return ofQueue != null ? ofQueue : ((AbstractRegion) regions().getTopicRegion()).getSubscriptions().get(consumer);
    }

    private List<Queue> queues(String run) {
        return Target.QUEUES.stream().map(target -> queue(target.in(run))).filter(queue -> queue != null).toList();
    }

    private Queue queue(ActiveMQDestination name) {
        Destination destination = regions().getQueueRegion().getDestinationMap().get(name);
        return destination instanceof DestinationFilter filter ? filter.getAdaptor(Queue.class) : (Queue) destination;
    }

    private RegionBroker regions() {
        return (RegionBroker) broker.getRegionBroker();
    }
}
