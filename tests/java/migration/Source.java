import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpServer;
import java.io.File;
import java.lang.management.ManagementFactory;
import java.net.InetSocketAddress;
import java.util.*;
import javax.management.*;
import org.apache.activemq.broker.*;
import org.apache.activemq.broker.region.policy.*;
import org.apache.activemq.command.*;
import org.apache.activemq.security.*;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;

/** A real Classic broker on KahaDB, which lets the test act at the moment of a commit. */
class Source {
    static final String USER = "system", PASSWORD = "pass word";
    /** Enough for the largest backlog: a full Classic would not let itself be filled. */
    static final long MEMORY_BYTES = 512 << 20;

    interface Hook { void run() throws Exception; }

    final String url;
    private final File dir;
    private BrokerService broker;
    /** If it throws, the commit does not happen. */
    volatile Hook beforeCommit = () -> {};

    Source(String address, File dir) {
        this.url = "tcp://" + address;
        this.dir = dir;
    }

    void start() throws Exception {
        broker = new BrokerService();
        broker.setDataDirectoryFile(dir);
        broker.setUseShutdownHook(false);
        broker.getManagementContext().setCreateConnector(false);
        broker.setSchedulerSupport(true);
        // Only to fill it quickly: this broker is never killed.
        ((KahaDBPersistenceAdapter) broker.getPersistenceAdapter()).setJournalDiskSyncStrategy("never");
        limitMemory(MEMORY_BYTES);
        PolicyEntry prioritized = new PolicyEntry();
        prioritized.setPrioritizedMessages(true);
        PolicyMap policies = new PolicyMap();
        policies.put(new ActiveMQQueue("ranked"), prioritized);
        broker.setDestinationPolicy(policies);
        BrokerPlugin hook = next -> new BrokerFilter(next) {
            @Override
            public void commitTransaction(ConnectionContext context, TransactionId id, boolean onePhase) throws Exception {
                beforeCommit.run();
                super.commitTransaction(context, id, onePhase);
            }
        };
        var logins = new SimpleAuthenticationPlugin();
        logins.setUserPasswords(Map.of(USER, PASSWORD));
        logins.setUserGroups(Map.of(USER, Set.of()));
        broker.setPlugins(new BrokerPlugin[] {logins, hook});
        broker.addConnector(url);
        broker.start();
    }

    void limitMemory(long bytes) {
        broker.getSystemUsage().getMemoryUsage().setLimit(bytes);
    }

    void stop() throws Exception {
        broker.stop();
        broker.waitUntilStopped();
    }

    /** Classic's own count of what its queues and subscriptions hold. */
    long backlog() throws Exception {
        MBeanServer server = ManagementFactory.getPlatformMBeanServer();
        long sum = 0;
        for (ObjectName queue : broker.getAdminView().getQueues()) sum += (Long) server.getAttribute(queue, "QueueSize");
        for (ObjectName idle : broker.getAdminView().getInactiveDurableTopicSubscribers()) {
            sum += (Integer) server.getAttribute(idle, "PendingQueueSize");
        }
        return sum;
    }

    /** Answers Jolokia's bulk reads from the broker's real beans, and returns the URL. */
    String serveJolokia() throws Exception {
        HttpServer http = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        MBeanServer server = ManagementFactory.getPlatformMBeanServer();
        ObjectMapper json = new ObjectMapper();
        http.createContext("/api/jolokia/", exchange -> {
            List<Object> answers = new ArrayList<>();
            try (exchange) {
                for (JsonNode read : json.readTree(exchange.getRequestBody())) {
                    Map<String, Map<String, Object>> beans = new HashMap<>();
                    for (ObjectName name : server.queryNames(new ObjectName(read.get("mbean").asText()), null)) {
                        Map<String, Object> values = beans.computeIfAbsent(name.toString(), key -> new HashMap<>());
                        for (JsonNode key : read.get("attribute")) values.put(key.asText(), server.getAttribute(name, key.asText()));
                    }
                    answers.add(Map.of("status", 200, "value", beans));
                }
                exchange.sendResponseHeaders(200, 0);
                json.writeValue(exchange.getResponseBody(), answers);
            } catch (JMException e) {
                throw new IllegalStateException(e);
            }
        });
        http.start();
        return "http://127.0.0.1:" + http.getAddress().getPort() + "/api/jolokia";
    }
}
