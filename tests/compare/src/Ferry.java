import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;

/** A standalone FerryMQ process, with the same policies as {@link Classic}. It stops when this process ends. */
final class Ferry {
    private static final String CONFIG = """
            [listen]
            openwire = "%s:%d"
            amqp = false
            grpc = false
            stomp = false
            mqtt = false
            http = false

            [[policy]]
            queue = "*.ranked"
            prioritized = true

            [[policy]]
            queue = "*.tight"
            max_messages = %d
            """;

    final InetSocketAddress address;
    private final Process process;
    private final Path log;

    Ferry(String binary, InetAddress host, Path directory) throws Exception {
        try (ServerSocket free = new ServerSocket(0, 1, host)) {
            address = new InetSocketAddress(host, free.getLocalPort());
        }
        Path config = Files.createDirectories(directory).resolve("ferrymq.toml");
        Files.writeString(config, CONFIG.formatted(host.getHostAddress(), address.getPort(), Target.TIGHT_MESSAGES));
        log = directory.resolve("log");
        process = new ProcessBuilder(binary, "serve", "--supervised", "--config", config.toString())
                .redirectErrorStream(true)
                .redirectOutput(log.toFile())
                .start();
        Wait.until("FerryMQ to listen", () -> {
            checkRunning();
            try (Socket probe = new Socket(host, address.getPort())) {
                return probe.isConnected();
            } catch (IOException notYet) {
                return false;
            }
        });
    }

    void checkRunning() throws IOException {
        if (!process.isAlive()) {
            throw new IllegalStateException("FerryMQ ended with " + process.exitValue() + ":\n" + Files.readString(log));
        }
    }

    void stop() throws InterruptedException {
        process.destroyForcibly().waitFor();
    }
}
