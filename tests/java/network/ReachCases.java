package cases;

import javax.jms.*;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** What holds in any network where every broker can reach every other. */
public class ReachCases extends Network {
    public void backlogWaitsForAConsumerThenArrivesInOrder() throws Exception {
        fill(queue, numbers(0, 100));
        awaitDepth(A, queue, 100);
        expectOnly(at(C).createConsumer(queue), numbers(0, 100));
        for (int broker = 0; broker < SIZE; broker++) {
            awaitDepth(broker, queue, 0);
        }
    }

    public void messageArrivesAsItWasSent() throws Exception {
        Message sent = send(queue, msg("héllo").with("n", 7L).with("JMSCorrelationID", "c").priority(8).ttl(600_000));
        Message got = expectDelivery(at(C).createConsumer(queue), "héllo", 1);
        same("id", sent.getJMSMessageID(), got.getJMSMessageID());
        same("destination", queue, got.getJMSDestination());
        same("property", 7L, got.getObjectProperty("n"));
        same("correlation id", "c", got.getJMSCorrelationID());
        same("priority", 8, got.getJMSPriority());
        same("expiration", sent.getJMSExpiration(), got.getJMSExpiration());
    }

    public void consumersEverywhereShareWhatIsSentEverywhere() throws Exception {
        MessageConsumer[] consumers = new MessageConsumer[SIZE - 1];
        for (int broker = 1; broker < SIZE; broker++) {
            consumers[broker - 1] = at(broker, AUTO, prefetch(5)).createConsumer(queue);
        }
        for (int broker = 0; broker < SIZE; broker++) {
            send(at(broker), queue, numbers(20 * broker, 20 * broker + 20));
        }
        expectShared(numbers(0, 20 * SIZE), consumers);
    }

    public void eachSubscriberGetsEachTopicMessageOnce() throws Exception {
        MessageConsumer[] subscribers = new MessageConsumer[SIZE];
        for (int broker = 0; broker < SIZE; broker++) {
            subscribers[broker] = at(broker).createConsumer(broker == B ? topic(">") : topic);
            awaitNews(A, broker);
            awaitNews(C, broker);
        }
        send(topic, numbers(0, 20));
        for (MessageConsumer subscriber : subscribers) {
            expect(subscriber, numbers(0, 20));
        }
        send(at(C), topic, msg("back").nonPersistent());
        for (MessageConsumer subscriber : subscribers) {
            expect(subscriber, "back");
        }
        expectNothing(subscribers);
    }

    public void forwardedMessagesFollowAConsumerThatMoves() throws Exception {
        fill(queue, numbers(0, 30));
        int next = 0;
        for (int broker : new int[] {C, A, B, C}) {
            Session session = at(broker);
            MessageConsumer consumer = session.createConsumer(queue);
            awaitDepth(broker, queue, 30 - next);
            expect(consumer, numbers(next, next += 5));
            disconnect(session);
        }
        expectQueue(queue, numbers(next, 30));
    }

    public void durableSubscriberFindsItsBacklogAtAnotherBroker() throws Exception {
        Session first = subscriberAt(C);
        first.createDurableSubscriber(topic, "s");
        awaitNews(A, C);
        awaitNews(B, C);
        disconnect(first);
        for (int broker : new int[] {A, B, C}) {
            send(at(broker), topic, numbers(10 * broker, 10 * broker + 10));
        }
        Session second = subscriberAt(A);
        expectShared(numbers(0, 30), second.createDurableSubscriber(topic, "s"));
        disconnect(second);

        MessageConsumer third = subscriberAt(C).createDurableSubscriber(topic, "s");
        send(topic, "live");
        expectOnly(third, "live");
    }

    public void unsubscribingEndsTheSubscriptionEverywhere() throws Exception {
        Session session = subscriberAt(C);
        session.createDurableSubscriber(topic, "s").close();
        awaitNews(A, C);
        send(topic, "unwanted");
        session.unsubscribe("s");
        awaitNews(A, C);
        send(topic, "unwanted too");
        expectNothing(subscriberAt(A).createDurableSubscriber(topic, "s"));
    }

    public void virtualTopicFeedsEachGroupOnceWhereverItConsumes() throws Exception {
        Topic source = new ActiveMQTopic("VirtualTopic." + id);
        Queue spread = new ActiveMQQueue("Consumer.spread.VirtualTopic." + id);
        MessageConsumer atB = at(B).createConsumer(spread), atC = at(C).createConsumer(spread);
        MessageConsumer alone = at(C).createConsumer(new ActiveMQQueue("Consumer.alone.VirtualTopic." + id));
        MessageConsumer subscriber = at(C).createConsumer(source);
        awaitNews(A, B);
        awaitNews(A, C);
        send(source, numbers(0, 20));
        expectShared(numbers(0, 20), atB, atC);
        expectOnly(alone, numbers(0, 20));
        expectOnly(subscriber, numbers(0, 20));
    }

    public void replyFindsItsTemporaryQueue() throws Exception {
        Session server = at(C);
        MessageConsumer requests = server.createConsumer(queue);
        Session client = at(A);
        for (String body : numbers(0, 5)) {
            TemporaryQueue replies = client.createTemporaryQueue();
            Message request = client.createTextMessage(body);
            request.setJMSReplyTo(replies);
            client.createProducer(queue).send(request);
            send(server, expect(requests, body).getJMSReplyTo(), "re " + body);
            MessageConsumer answers = client.createConsumer(replies);
            expect(answers, "re " + body);
            answers.close();
            replies.delete();
        }
    }
}
