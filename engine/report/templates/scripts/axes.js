// The time axis, and round values and dates to label axes with. A tick is [value, label].

const LETTER = 7; // pixels wide, about
const MONTH = 30.44 * DAY;
const FIRST_MONDAY = 4 * DAY; // of 1970
const TIME_STEPS = [
  ...[1, 5, 15, 30].map((count) => count * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14].map((count) => count * DAY),
  ...[1, 2, 3, 6, 12, 24, 60, 120, 240, 600].map((count) => count * MONTH),
];

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, place) => (first + place) * step + 0);
}

// At most about `most` ticks.
function valueTicks(low, high, most, { log, percent }) {
  let values;
  if (log && high > 5 * low) {
    const decades = Math.log10(high / low);
    const factors = 3 * decades <= most ? [1, 2, 5] : 2 * decades <= most ? [1, 3] : [1];
    const powers = multiples(Math.ceil(decades / most), Math.floor(Math.log10(low)), Math.log10(high));
    values = powers
      .flatMap((power) => factors.map((factor) => factor * 10 ** power))
      .filter((value) => value >= low && value <= high);
  } else {
    const power = 10 ** Math.floor(Math.log10((high - low) / most));
    values = multiples(power * [1, 2, 2.5, 5, 10].find((factor) => (high - low) / (factor * power) <= most), low, high);
  }
  const size = Math.max(-low, high);
  const notation =
    size >= 1e15 || size < 1e-9 ? "scientific" : size >= 1e5 && high - low > size / 20 ? "compact" : "standard";
  const format = new Intl.NumberFormat("en-US", {
    style: percent ? "percent" : "decimal",
    notation,
    maximumSignificantDigits: 10,
  });
  return values.map((value) => [value, format.format(value)]);
}

// Times from `from` to `to` across `width` pixels. If there are `candles`, the nights and weekends between them are left out.
class TimeAxis {
  constructor([from, to], width, barLength, candles) {
    Object.assign(this, { from, to, width, barLength });
    this.sessions = []; // each has its start, its end and the time in the sessions before it
    this.length = 0;
    for (const { time, end } of candles)
      this.addSession(Math.max(time - barLength / 2, from), Math.min(end - barLength / 2, to));
    if (!this.length) this.addSession(from, to);
  }

  addSession(start, end) {
    if (end <= start) return;
    if (start <= this.sessions.at(-1)?.end) this.sessions.at(-1).end = end;
    else this.sessions.push({ start, end, before: this.length });
    this.length += end - start;
  }

  // Clamped, because a browser draws nothing at all for a path that runs far off.
  x = (time) => {
    const session = this.sessions.findLast((one) => one.start <= time) ?? this.sessions[0];
    const passed =
      session.before + (session === this.sessions.at(-1) ? time : Math.min(time, session.end)) - session.start;
    return Math.round(Math.max(-1e6, Math.min(1e6, (passed / this.length) * this.width)) * 10) / 10;
  };

  timeAt(pixel) {
    const passed = (pixel / this.width) * this.length;
    const session = this.sessions.findLast((one) => one.before <= passed) ?? this.sessions[0];
    return session.start + passed - session.before;
  }

  ticks() {
    const { from, to, width } = this;
    const stepFor = (length) =>
      TIME_STEPS.find((step) => step >= this.barLength && length / step <= width / (step < MONTH ? 95 : 70)) ??
      TIME_STEPS.at(-1);
    const step = stepFor(this.length) < DAY ? stepFor(this.length) : stepFor(to - from);
    const inStep = (start, end) =>
      multiples(step, start - FIRST_MONDAY, end - FIRST_MONDAY).map((time) => time + FIRST_MONDAY);
    let times = step < DAY ? this.sessions.flatMap(({ start, end }) => inStep(start, end)) : inStep(from, to);
    if (step >= MONTH)
      times = multiples(Math.round(step / MONTH), from / MONTH - 1, to / MONTH + 1).map(
        (month) => Date.UTC(1970, month) * 1000,
      );

    const ticks = [];
    for (const time of times.filter((one) => this.x(one) >= 0 && this.x(one) <= width)) {
      const [before, labelBefore] = ticks.at(-1) ?? [];
      const date = timeText(time, DAY);
      let label = step >= 12 * MONTH ? date.slice(0, 4) : step >= MONTH ? date.slice(0, 7) : date;
      // A time of day has its date unless the tick before has the same.
      if (step < DAY && time % DAY)
        label = timeText(time, step).slice(ticks.length && timeText(before, DAY) === date ? 11 : 0);
      if (!ticks.length || this.x(time) - this.x(before) > (LETTER * (label.length + labelBefore.length + 2)) / 2)
        ticks.push([time, label]);
    }
    return ticks;
  }
}
