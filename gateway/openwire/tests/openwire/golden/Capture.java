import java.io.*;
import java.util.*;
import org.apache.activemq.command.*;
import org.apache.activemq.openwire.*;

/**
 * Writes the fixtures in this folder with the Java client's own marshaller: a greeting, then one of each command.
 * Run it here, with activemq-client and its dependencies: java -cp CLASSPATH Capture.java
 */
public class Capture {
    public static void main(String[] arguments) throws Exception {
        capture("v12-tight-cached", 12, true, true);
        capture("v12-loose-cached", 12, false, true);
        capture("v11-tight", 11, true, false);
        capture("v10-loose", 10, false, false);
    }

    static void capture(String name, int version, boolean tight, boolean cache) throws Exception {
        var factory = new OpenWireFormatFactory();
        factory.setVersion(version);
        factory.setTightEncodingEnabled(tight);
        factory.setCacheEnabled(cache);
        factory.setStackTraceEnabled(false);
        var format = (OpenWireFormat) factory.createWireFormat();
        try (var out = new DataOutputStream(new FileOutputStream(name + ".bin"))) {
            format.marshal(format.getPreferedWireFormatInfo(), out);
            format.renegotiateWireFormat(format.getPreferedWireFormatInfo());
            int id = 0;
            for (Command command : commands()) {
                command.setCommandId(++id);
                format.marshal(command, out);
            }
        }
    }

    static List<Command> commands() throws Exception {
        var queue = new ActiveMQQueue("订单");
        var connection = new ConnectionInfo(new ConnectionId("ID:host:1"));
        connection.setClientId("client");
        connection.setUserName("user");
        connection.setPassword("secret");
        connection.setFailoverReconnect(true);
        connection.setResponseRequired(true);
        var session = new SessionInfo(connection, 2);
        var producer = new ProducerInfo(session, 3);
        producer.setWindowSize(8192);
        var consumer = new ConsumerInfo(session, 4);
        consumer.setDestination(queue);
        consumer.setPrefetchSize(1000);
        consumer.setSelector("n = 1");
        consumer.setSubscriptionName("durable");
        consumer.setExclusive(true);
        consumer.setPriority((byte) -5);
        var local = new LocalTransactionId(connection.getConnectionId(), 70_000);
        var xid = new XATransactionId();
        xid.setFormatId(9);
        xid.setGlobalTransactionId(new byte[] {1, 2});
        xid.setBranchQualifier(new byte[] {3});

        var text = new ActiveMQTextMessage();
        text.setText("é\0🚢");
        text.setProducerId(producer.getProducerId());
        text.setMessageId(new MessageId(producer, 5));
        text.getMessageId().setBrokerSequenceId(1L << 36);
        text.setDestination(queue);
        text.setTransactionId(local);
        text.setCorrelationId("\0🚢");
        text.setReplyTo(new ActiveMQTempTopic("ID:host:1:6"));
        text.setGroupID("group");
        text.setGroupSequence(-1);
        text.setType("type");
        text.setPersistent(true);
        text.setPriority((byte) 7);
        text.setTimestamp(1_700_000_000_000L);
        text.setExpiration(1_700_000_060_000L);
        text.setJMSXGroupFirstForConsumer(true);
        text.setProperty("all", Arrays.asList(null, true, (byte) -2, 'é', (short) -3, -4, -5L, 1.5, 2.5f, "é",
                new byte[] {6}, Map.of("key", 7)));
        var blob = new ActiveMQBlobMessage();
        blob.setRemoteBlobUrl("file:blob");
        blob.setDeletedByBroker(true);
        blob.setDataStructure(producer);
        var dispatch = new MessageDispatch();
        dispatch.setConsumerId(consumer.getConsumerId());
        dispatch.setDestination(queue);
        dispatch.setMessage(text);
        dispatch.setRedeliveryCounter(2);
        var ack = new MessageAck(dispatch, MessageAck.POISON_ACK_TYPE, 3);
        ack.setPoisonCause(new Throwable("why"));
        var pull = new MessagePull();
        pull.configure(consumer);
        pull.setTimeout(-1);
        var prefetch = new ConsumerControl();
        prefetch.setConsumerId(consumer.getConsumerId());
        prefetch.setPrefetch(10);
        var control = new ConnectionControl();
        control.setFaultTolerant(true);
        var unsubscribe = new RemoveSubscriptionInfo();
        unsubscribe.setSubscriptionName("durable");
        var broker = new BrokerInfo();
        broker.setBrokerId(new BrokerId("id"));
        broker.setBrokerName("classic");
        broker.setNetworkConnection(true);
        var error = new ConnectionError();
        error.setException(new Throwable("why"));
        return List.of(connection, session, producer, consumer,
                new TransactionInfo(connection.getConnectionId(), xid, TransactionInfo.PREPARE), text, blob, dispatch,
                ack, pull, prefetch, control, new DestinationInfo(null, DestinationInfo.REMOVE_OPERATION_TYPE, queue),
                unsubscribe, consumer.createRemoveCommand(), broker, error, new ProducerAck(producer.getProducerId(), 1030),
                new Response(), new ExceptionResponse(new Throwable("why")), new IntegerResponse(3),
                new DataArrayResponse(new DataStructure[] {xid}), new KeepAliveInfo(), new ShutdownInfo());
    }
}
