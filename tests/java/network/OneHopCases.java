package cases;

import javax.jms.*;

/** The line A, B, C with a TTL of 1. */
public class OneHopCases extends Network {
    public void queueMessageGoesToANeighbourAndNoFurther() throws Exception {
        MessageConsumer far = at(C).createConsumer(queue);
        awaitNews(B, C);
        awaitNews(A, B);
        send(queue, "from a");
        send(at(B), queue, "from b");
        expectOnly(far, "from b");
        check(!knowsOfInterest(A, queue), "interest made two hops");
        awaitDepth(A, queue, 1);
    }

    public void topicMessageGoesToANeighbourAndNoFurther() throws Exception {
        MessageConsumer near = at(B).createConsumer(topic), far = at(C).createConsumer(topic);
        awaitNews(B, C);
        awaitNews(A, B);
        send(topic, "from a");
        expect(near, "from a");
        send(at(B), topic, "from b");
        expectOnly(far, "from b");
    }

    public void messageLeftBehindHasAFreshHop() throws Exception {
        MessageConsumer leaving = at(B).createConsumer(queue);
        send(queue, numbers(0, 5));
        awaitDepth(B, queue, 5);
        MessageConsumer far = at(C).createConsumer(queue);
        awaitNews(B, C);
        leaving.close();
        expectOnly(far, numbers(0, 5));
    }
}
