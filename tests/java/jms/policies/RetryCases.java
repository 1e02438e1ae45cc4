package cases;

import javax.jms.*;
import kit.Fixture;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;

/** Policies for messages that fail or expire. The last segment of a name picks its policy. */
public class RetryCases extends Fixture {
    public void individualDeadLetterQueue() throws Exception {
        Queue source = queue("individual");
        Message sent = send(source, traced("poison"), traced("fleeting").nonPersistent());
        Session session = session(TX, redeliveries(0));
        expect(session.createConsumer(source), "poison", "fleeting");
        session.rollback();
        Message dead = expectOnly(consumer(deadLettersOf(source)), "poison", "fleeting");
        same("JMSMessageID", sent.getJMSMessageID(), dead.getJMSMessageID());
        same("original destination", source, ((ActiveMQMessage) dead).getOriginalDestination());
        expectNothing(deadLetters());
    }

    public void expiredMessageCanBeDroppedInstead() throws Exception {
        Queue source = queue("individual");
        outlive(send(source, traced("stale").ttl(300)));
        expectNothing(consumer(source), consumer(deadLettersOf(source)), deadLetters());
    }

    public void expiryNeedsNoConsumer() throws Exception {
        send(queue, traced("live").ttl(600_000), traced("stale").ttl(300));
        expectOnly(deadLetters(), "stale");
    }

    /** Three deliveries, with pauses of 500 and 1000 ms. */
    public void messageThatCrashesItsConsumersBacksOffAndIsDeadLettered() throws Exception {
        Queue source = queue("retried");
        Message sent = send(source, traced("lethal"));
        long due = 0;
        for (int count = 1; count <= 3; count++) {
            Session session = session(CLIENT);
            expectDelivery(session.createConsumer(source), "lethal", count);
            check(System.currentTimeMillis() >= due, "delivery " + count + " came early");
            due = System.currentTimeMillis() + (500L << (count - 1));
            kill(session);
        }
        Message dead = expect(deadLetters(), "lethal");
        same("JMSMessageID", sent.getJMSMessageID(), dead.getJMSMessageID());
        check(dead.propertyExists("dlqDeliveryFailureCause"), "dlqDeliveryFailureCause is missing");
        expectQueue(source);
    }

    public void merelyPrefetchedMessageUsesUpNoDeliveries() throws Exception {
        Queue source = queue("retried");
        send(source, "innocent");
        for (int i = 0; i < 4; i++) {
            Session session = session(CLIENT);
            expectBuffered(session.createConsumer(source), 1);
            disconnect(session);
        }
        expectDelivery(consumer(source), "innocent", 1);
    }

    private static Queue deadLettersOf(Queue source) throws JMSException {
        return new ActiveMQQueue("DLQ." + source.getQueueName());
    }
}
