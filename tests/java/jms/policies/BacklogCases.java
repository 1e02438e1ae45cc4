package cases;

import javax.jms.*;
import kit.Fixture;

/** A queue far deeper than Classic's page of 200 messages. */
public class BacklogCases extends Fixture {
    public void selectorFindsAMatchBehind100000OthersWhileOtherQueuesFlow() throws Exception {
        for (int i = 0; i < 10; i++) {
            fill(queue, numbers(0, 10_000));
        }
        send(queue, msg("needle").with("wanted", true));
        MessageConsumer bystander = consumer(queue("other"));
        MessageConsumer picky = session(AUTO).createConsumer(queue, "wanted");
        send(queue("other"), "flowing");
        expect(bystander, "flowing");
        expectOnly(picky, "needle");
        expectDelivery(consumer(queue, prefetch(1)), "0", 1);
    }
}
