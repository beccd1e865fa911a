package tidemill.bench;

import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.Locale;
import java.util.concurrent.CountDownLatch;

/** Times a job, and holds its readers back until the start. Static, since all share this JVM. */
final class Stopwatch {
    private static final CountDownLatch STARTED = new CountDownLatch(1);
    private static long startNanos;
    private static Duration startCpu;

    private Stopwatch() {}

    static void start() {
        startCpu = cpu();
        startNanos = System.nanoTime();
        STARTED.countDown();
    }

    static void awaitStart() throws InterruptedIOException {
        try {
            STARTED.await();
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            throw new InterruptedIOException("the job ended before it was timed");
        }
    }

    static String elapsedAsJson() {
        return String.format(
                Locale.ROOT,
                "{\"seconds\":%.3f,\"cpu_seconds\":%.3f}",
                (System.nanoTime() - startNanos) / 1e9,
                cpu().minus(startCpu).toNanos() / 1e9);
    }

    private static Duration cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
    }
}
