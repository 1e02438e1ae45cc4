import java.io.File;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;

/** Classic with the store and limits of its distribution's activemq.xml. Arguments: DIR PORT [BRIDGE_TO_PORT]. */
public class Classic {
    public static void main(String[] args) throws Exception {
        var store = new KahaDBPersistenceAdapter();
        store.setDirectory(new File(args[0], "kahadb"));
        store.setJournalDiskSyncStrategy("always");

        var broker = new BrokerService();
        broker.setBrokerName("classic" + args[1]);
        broker.setDataDirectory(args[0]);
        broker.setPersistenceAdapter(store);
        broker.setUseJmx(false);
        broker.getSystemUsage().getMemoryUsage().setPercentOfJvmHeap(70);
        broker.addConnector("tcp://127.0.0.1:" + args[1]);
        if (args.length > 2) {
            broker.addNetworkConnector("static:(tcp://127.0.0.1:" + args[2] + ")");
        }
        broker.start();
        broker.waitUntilStopped();
    }
}
