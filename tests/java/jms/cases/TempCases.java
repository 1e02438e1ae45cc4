package cases;

import javax.jms.*;
import kit.Fixture;
import org.apache.activemq.command.ActiveMQTempDestination;

/** Temporary destinations. */
public class TempCases extends Fixture {
    /** The client learns of other connections' temporary destinations from advisories, and trusts only those. */
    public void requestAndReply() throws Exception {
        Session server = session(AUTO);
        Session client = session(AUTO);
        TemporaryQueue replies = sendRequest(client);
        Destination replyTo = expect(server.createConsumer(queue), "ping").getJMSReplyTo();
        awaitKnown(server, replyTo, true);
        send(server, replyTo, "pong");
        expect(client.createConsumer(replies), "pong");
    }

    public void temporaryTopicFansOut() throws Exception {
        Session owner = session(AUTO);
        TemporaryTopic temporary = owner.createTemporaryTopic();
        MessageConsumer first = owner.createConsumer(temporary);
        MessageConsumer second = owner.createConsumer(temporary);
        Session latecomer = session(AUTO);
        awaitKnown(latecomer, temporary, true);
        send(latecomer, temporary, "news");
        expect(first, "news");
        expect(second, "news");
    }

    public void deletionIsAnnounced() throws Exception {
        Session other = session(AUTO);
        TemporaryQueue temporary = session(AUTO).createTemporaryQueue();
        awaitKnown(other, temporary, true);
        temporary.delete();
        awaitKnown(other, temporary, false);
        refused(JMSException.class, () -> send(other, temporary, "too late"));
    }

    public void livesAsLongAsItsConnection() throws Exception {
        Session unadvised = session(AUTO, "jms.watchTopicAdvisories=false");
        Session owner = session(AUTO);
        TemporaryQueue temporary = owner.createTemporaryQueue();
        owner.close();
        sync(owner);
        send(unadvised, temporary, "in time");
        expect(session(connectionOf(owner), AUTO).createConsumer(temporary), "in time");
        disconnect(owner);
        refused(JMSException.class, () -> send(unadvised, temporary, "too late"));
    }

    /** The client does the refusing, from the owner's id in the name, which the broker must pass on intact. */
    public void foreignConsumerIsRefused() throws Exception {
        Session owner = session(AUTO);
        sendRequest(owner);
        Destination relayed = expect(consumer(queue), "ping").getJMSReplyTo();
        refused(InvalidDestinationException.class, () -> consumer(relayed));
        send(owner, relayed, "private");
        expect(owner.createConsumer(relayed), "private");
    }

    public void cannotBeDeletedWhileItHasAConsumer() throws Exception {
        Session owner = session(AUTO);
        TemporaryQueue temporary = owner.createTemporaryQueue();
        MessageConsumer consumer = owner.createConsumer(temporary);
        refused(JMSException.class, temporary::delete);
        send(owner, temporary, msg("scheduled").with("AMQ_SCHEDULED_DELAY", 100L));
        expect(consumer, "scheduled");
        consumer.close();
        temporary.delete();
    }

    private TemporaryQueue sendRequest(Session client) throws JMSException {
        TemporaryQueue replies = client.createTemporaryQueue();
        Message request = client.createTextMessage("ping");
        request.setJMSReplyTo(replies);
        client.createProducer(queue).send(request);
        return replies;
    }

    private static void awaitKnown(Session session, Destination temporary, boolean known) throws Exception {
        eventually("advisory that the temporary destination was " + (known ? "added" : "removed"),
                () -> connectionOf(session).isDeleted((ActiveMQTempDestination) temporary) != known);
    }
}
