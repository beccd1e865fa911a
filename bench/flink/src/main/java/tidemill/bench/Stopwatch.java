package tidemill.bench;

import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.Locale;
import java.util.concurrent.CountDownLatch;

/** Times a job, and holds its readers back until the start. Static, since all share this JVM. */
final class Stopwatch {
    private static volatile CountDownLatch started = new CountDownLatch(1);
    private static volatile long untimedNanos;
    private static long startNanos;
    private static Duration startCpu;

    private Stopwatch() {}

    /** Prepares for a further job in the same JVM. */
    static void reset() {
        started = new CountDownLatch(1);
        untimedNanos = 0;
    }

    static void start() {
        startCpu = cpu();
        startNanos = System.nanoTime();
        started.countDown();
    }

    static void awaitStart() throws InterruptedIOException {
        try {
            started.await();
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            throw new InterruptedIOException("the job ended before it was timed");
        }
    }

    /** Leaves the sleep out of the wall time. Processor time that is used meanwhile still counts. */
    static void sleepUntimed(long millis) throws InterruptedIOException {
        long before = System.nanoTime();
        try {
            Thread.sleep(millis);
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            throw new InterruptedIOException("the job ended while it was waiting");
        }
        untimedNanos += System.nanoTime() - before;
    }

    static String elapsedAsJson() {
        return String.format(
                Locale.ROOT,
                "{\"seconds\":%.3f,\"cpu_seconds\":%.3f}",
                (System.nanoTime() - startNanos - untimedNanos) / 1e9,
                cpu().minus(startCpu).toNanos() / 1e9);
    }

    private static Duration cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
    }
}
