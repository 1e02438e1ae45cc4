import java.io.Closeable;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.Semaphore;

/** Carries one client's socket to a broker, so that a program can cut it and decide when the client gets another. */
final class Relay {
    private static final class Link {
        Socket client;
        Socket broker;
        volatile boolean losesReplies;
        volatile boolean hasLostReply;
    }

    private final ServerSocket listener;
    private final Semaphore admissions = new Semaphore(1);
    private volatile Link link;

    Relay(InetSocketAddress broker) throws IOException {
        listener = new ServerSocket(0, 8, broker.getAddress());
        new Thread(() -> accept(broker)).start();
    }

    InetSocketAddress address() {
        return (InetSocketAddress) listener.getLocalSocketAddress();
    }

    void loseReplies() {
        link.losesReplies = true;
    }

    boolean hasLostReply() {
        return link.hasLostReply;
    }

    /** Hangs up on both ends. The client's next socket waits for admit(). */
    void cut() {
        shut(link.client);
        shut(link.broker);
    }

    void admit() {
        admissions.release();
    }

    void refuse() {
        shut(listener);
    }

    void close() {
        refuse();
        cut();
        admit();
    }

    private void accept(InetSocketAddress broker) {
        try {
            while (true) {
                admissions.acquireUninterruptibly();
                Link next = new Link();
                next.client = listener.accept();
                next.broker = new Socket(broker.getAddress(), broker.getPort());
                link = next;
                new Thread(() -> pump(next, next.client, next.broker)).start();
                new Thread(() -> pump(next, next.broker, next.client)).start();
            }
        } catch (IOException closed) {
            shut(listener);
        }
    }

    private static void pump(Link link, Socket from, Socket to) {
        byte[] buffer = new byte[64 * 1024];
        try (from; to) {
            to.setTcpNoDelay(true);
            for (int length; (length = from.getInputStream().read(buffer)) > 0; ) {
                if (to == link.client && link.losesReplies) {
                    link.hasLostReply = true;
                } else {
                    to.getOutputStream().write(buffer, 0, length);
                }
            }
        } catch (IOException cut) {
            // The same as the end of the stream.
        }
    }

    private static void shut(Closeable socket) {
        try {
            socket.close();
        } catch (IOException e) {
            // It is closed all the same.
        }
    }
}
