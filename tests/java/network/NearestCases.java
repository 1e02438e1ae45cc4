package cases;

import javax.jms.*;

/** B is one hop from A, and C two. */
public class NearestCases extends Network {
    public void nearerConsumerGoesFirst() throws Exception {
        MessageConsumer far = at(C).createConsumer(queue), near = at(B).createConsumer(queue);
        awaitNews(A, C);
        awaitNews(A, B);
        send(queue, numbers(0, 20));
        expect(near, numbers(0, 20));
        expectNothing(far);
    }
}
