import org.apache.activemq.broker.BrokerFactory;

/** Runs Classic from an activemq.xml, which is not validated since that would download its schemas. */
public class Classic {
    public static void main(String[] args) throws Exception {
        BrokerFactory.createBroker("xbean:file:" + args[0] + "?validate=false", true).waitUntilStopped();
    }
}
