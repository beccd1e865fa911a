package tidemill.bench;

/** The arithmetic of tumbling windows, for functions that keep their own. */
final class Tumbling {
    private Tumbling() {}

    /** The last millisecond of the window that holds this time, which is when its timer is due. */
    static long lastInstant(long time, long sizeMillis) {
        return time - Math.floorMod(time, sizeMillis) + sizeMillis - 1;
    }
}
