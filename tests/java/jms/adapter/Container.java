package cases;

import jakarta.resource.spi.BootstrapContext;
import jakarta.resource.spi.work.Work;
import jakarta.resource.spi.work.WorkManager;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** What the resource adapter asks of an application server: threads to run its work on. */
final class Container {
    private Container() {}

    static BootstrapContext bootstrapContext() {
        ExecutorService threads = Executors.newCachedThreadPool();
        WorkManager workManager = offering(WorkManager.class, "scheduleWork", (proxy, method, arguments) -> {
            threads.execute((Work) arguments[0]);
            return null;
        });
        return offering(BootstrapContext.class, "getWorkManager", (proxy, method, arguments) -> workManager);
    }

    /** An instance of the interface that has only the method of this name. */
    private static <T> T offering(Class<T> type, String name, InvocationHandler handler) {
        InvocationHandler checked = (proxy, method, arguments) -> {
            if (!method.getName().equals(name)) {
                throw new UnsupportedOperationException(method.toString());
            }
            return handler.invoke(proxy, method, arguments);
        };
        return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, checked));
    }
}
