package tidemill.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** One line of the input file. */
record Bid(byte[] json) {
    static void forEach(Path file, Consumer<Bid> action) throws IOException {
        try (Stream<String> lines = Files.lines(file)) {
            lines.forEachOrdered(line -> action.accept(new Bid(line.getBytes(UTF_8))));
        }
    }

    String bidder() {
        return Long.toString(Json.number(json, "bidder"));
    }

    long price() {
        return Json.number(json, "price");
    }

    long time() {
        return Json.number(json, "date_time");
    }
}
