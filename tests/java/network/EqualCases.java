package cases;

import java.util.List;
import javax.jms.*;

/** A bridge from A to B without conduit subscriptions or decreased priority. */
public class EqualCases extends Network {
    public void everyConsumerGetsAnEqualShareWhereverItIs() throws Exception {
        MessageConsumer local = consumer(queue), one = at(B).createConsumer(queue), two = at(B).createConsumer(queue);
        awaitNews(A, B);
        send(queue, numbers(0, 30));
        for (List<String> share : expectShared(numbers(0, 30), local, one, two)) {
            same("share", 10, share.size());
        }
    }
}
