package tidemill.bench;

import java.io.InterruptedIOException;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Keeps the input open until the last window of processing time has closed. Flink drops the windows
 * that are open when the input ends, so it would otherwise skip their work and lose their rows.
 */
final class LastWindow {
    /** For the records that are still on their way to the window. */
    private static final long DRAIN_MILLIS = 2000;

    /** For the timer's thread to wake up. */
    private static final long TIMER_MILLIS = 50;

    private static final AtomicInteger OPEN_FILES = new AtomicInteger();
    private static volatile long sizeMillis;

    private LastWindow() {}

    /** Takes the size of the next job's windows of processing time, or 0 if it has none. */
    static void expect(long millis) {
        sizeMillis = millis;
        OPEN_FILES.set(0);
    }

    static void fileOpened() {
        OPEN_FILES.incrementAndGet();
    }

    /** Makes the last reader wait. The wait is not timed. */
    static void fileEnded() throws InterruptedIOException {
        if (OPEN_FILES.decrementAndGet() > 0 || sizeMillis == 0) {
            return;
        }
        long now = System.currentTimeMillis();
        long windowEnd = ((now + DRAIN_MILLIS) / sizeMillis + 1) * sizeMillis;
        Stopwatch.sleepUntimed(windowEnd + TIMER_MILLIS - now);
    }
}
