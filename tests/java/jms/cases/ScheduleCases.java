package cases;

import javax.jms.*;
import kit.Fixture;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQTopic;

/** Delayed and repeated delivery. Upper bounds on time are left loose on purpose. */
public class ScheduleCases extends Fixture {
    private static final String DELAY = "AMQ_SCHEDULED_DELAY";
    private static final String ACTION = "AMQ_SCHEDULER_ACTION";
    private static final Topic MANAGEMENT = new ActiveMQTopic("ActiveMQ.Scheduler.Management");

    public void delay() throws Exception {
        MessageConsumer consumer = consumer(queue);
        Message sent = send(queue, msg("later").with(DELAY, 1500L).with("order", 17));
        Message got = expect(consumer, "later");
        notBefore(sent, 1500);
        same("property", 17, got.getObjectProperty("order"));
        check(got.propertyExists("scheduledJobId"), "scheduledJobId is missing");
        expectNothing(consumer);
    }

    public void dueTimeDecidesTheOrder() throws Exception {
        send(queue, msg("third").with(DELAY, 4000L), msg("second").with(DELAY, "2000"), msg("first"));
        expectQueue(queue, "first", "second", "third");
    }

    public void repeatCountsTheExtraDeliveries() throws Exception {
        MessageConsumer consumer = consumer(queue);
        Message sent = send(queue,
                msg("tick").with(DELAY, 500L).with("AMQ_SCHEDULED_PERIOD", 500L).with("AMQ_SCHEDULED_REPEAT", 2));
        Message first = expect(consumer, "tick");
        Message last = expect(consumer, "tick", "tick");
        notBefore(sent, 1500);
        check(!first.getJMSMessageID().equals(last.getJMSMessageID()), "repeats share a JMSMessageID");
        Thread.sleep(1000);
        expectNothing(consumer);
    }

    public void topicSubscribersAreChosenWhenDue() throws Exception {
        Session session = session(AUTO);
        send(topic, msg("later").with(DELAY, 3000L));
        expectOnly(session.createConsumer(topic), "later");
    }

    public void tooManyRepeatsAreRefusedAndTheConnectionLivesOn() throws Exception {
        refused(MessageFormatException.class,
                () -> send(queue, msg("never").with(DELAY, 1L).with("AMQ_SCHEDULED_REPEAT", 1001)));
        send(queue, "plain");
        expectQueue(queue, "plain");
    }

    /** Goes round setStringProperty, where the client would refuse a bad entry itself. */
    public void invalidCronEntryIsRefusedByTheBroker() throws Exception {
        Session session = session(AUTO);
        ActiveMQMessage message = (ActiveMQMessage) session.createTextMessage("never");
        message.setProperty("AMQ_SCHEDULED_CRON", "every day");
        refused(JMSException.class, () -> session.createProducer(queue).send(message));
        send(session, queue, "plain");
        expectQueue(queue, "plain");
    }

    public void firedMessageKeepsItsIdAndLosesItsSchedule() throws Exception {
        Message sent = send(queue, msg("later").with(DELAY, 200L));
        Message got = expect(consumer(queue), "later");
        same("JMSMessageID", sent.getJMSMessageID(), got.getJMSMessageID());
        same("JMSTimestamp", sent.getJMSTimestamp(), got.getJMSTimestamp());
        check(!got.propertyExists(DELAY), "the fired message still has its delay");
    }

    public void timeToLiveRunsFromTheFiring() throws Exception {
        MessageConsumer consumer = consumer(queue);
        send(queue, msg("later").with(DELAY, 2500L).ttl(2000));
        Message got = expect(consumer, "later");
        same("time to live", 2000L, got.getJMSExpiration() - got.getJMSTimestamp());
    }

    public void delayRunsFromTheCommitAndRollbackCancels() throws Exception {
        MessageConsumer consumer = consumer(queue);
        Session session = session(TX);
        send(session, queue, msg("dropped").with(DELAY, 1L));
        session.rollback();
        Message sent = send(session, queue, msg("kept").with(DELAY, 800L));
        Thread.sleep(1000);
        session.commit();
        expect(consumer, "kept");
        notBefore(sent, 1800);
        expectNothing(consumer);
    }

    public void jobCanBeListedAndRemoved() throws Exception {
        send(queue, traced("nightly").with("AMQ_SCHEDULED_CRON", "0 0 29 2 *"));
        Message job = expectOnly(listJobs(), "nightly");
        send(MANAGEMENT, msg("").with(ACTION, "REMOVE").with("scheduledJobId", job.getStringProperty("scheduledJobId")));
        expectNothing(listJobs());
    }

    private MessageConsumer listJobs() throws JMSException {
        Session session = session(AUTO);
        TemporaryQueue replies = session.createTemporaryQueue();
        MessageConsumer listing = session.createConsumer(replies, "kit = '" + id + "'");
        Message request = session.createMessage();
        request.setStringProperty(ACTION, "BROWSE");
        request.setJMSReplyTo(replies);
        session.createProducer(MANAGEMENT).send(request);
        return listing;
    }

    private static void notBefore(Message sent, long millis) throws JMSException {
        long elapsed = System.currentTimeMillis() - sent.getJMSTimestamp();
        check(elapsed >= millis - 50, "due after " + millis + " ms, delivered after " + elapsed);
    }
}
