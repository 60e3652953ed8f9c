// Four small charts of a flow's last minutes. A sample is one second.

import {h, svg} from './dom.js';
import {amount, duration} from './format.js';

// Stages work in batches, so rates are averaged, over as long as those on the topology are.
function mean(values, width = 5) {
  return (values ?? []).map((_, i) => {
    const recent = values.slice(Math.max(0, i + 1 - width), i + 1);
    return recent.reduce((a, b) => a + b) / recent.length;
  });
}

function collapse({read, written}) {
  const out = mean(written, 15);
  return mean(read, 15).map((n, i) => (n > 0 && out[i] > 0 ? n / out[i] : null));
}

// The last sample gives way to the lag as it is now, which the topology shows.
const lag = ({lagSeconds}, stage) => [...lagSeconds?.slice(0, -1) ?? [], stage.lag?.seconds ?? null];

const here = (stage) => stage.report;
const kindsOf = (server) => [
  {title: 'Throughput', unit: 'records/s', has: here, values: (s) => mean(s.written), text: amount},
  {title: 'Lag', unit: 'oldest waiting', has: () => true, values: lag, text: duration},
  {title: 'Collapse ratio', unit: 'read per written', has: (stage) => here(stage) && stage.collapses, values: collapse, text: (n) => `${amount(n)}×`},
  {title: `${server} time`, unit: 'ms per second', has: here, values: (s) => mean(s.databaseSeconds).map((n) => n * 1000), text: amount},
];

// pointer is where the mouse is across a chart, from 0 to 1, or null. Unless the page is
// live, the charts end when it lost its server, and give no reading for now.
export function charts({kind: flowKind, stores, stages}, history, pointer, live) {
  const span = Math.min(300, Math.max(30, Math.ceil((history[0].written?.length ?? 0) / 30) * 30));
  const ago = pointer === null ? null : Math.round((1 - pointer) * (span - 1));
  const kinds = kindsOf(flowKind === 'sink' && stores.at(-1).kind !== 'table' ? 'Destination' : 'Database');
  return kinds.filter((kind) => stages.some(kind.has)).map((kind) => chart(kind, span, ago, live,
    stages.flatMap((stage, i) => (kind.has(stage) ? {name: stage.title ?? stage.kind, style: `series${i}`, values: kind.values(history[i], stage)} : []))));
}

function chart({title, unit, text}, span, ago, live, lines) {
  const top = ceiling(Math.max(0, ...lines.flatMap((line) => line.values)));
  const x = (secondsAgo) => (100 - 100 * secondsAgo / (span - 1)).toFixed(2);
  const y = (value) => (100 - 100 * value / top).toFixed(2);
  const reading = ({name, style, values}) => {
    const value = live || ago !== null ? values.at(-1 - (ago ?? 0)) : null;
    return h(`p.${style}`, h('strong', value == null ? '–' : text(value)), h('span', name));
  };
  const before = live ? 'ago' : 'earlier';
  const end = live ? 'now' : 'last contact';
  return h('figure.card',
    h('figcaption', h('h2', title), h('span.quiet', unit)),
    h('div.readings', lines.map(reading)),
    h('div.plot',
      h('span.top', text(top)),
      svg('svg', {viewBox: '0 0 100 100', preserveAspectRatio: 'none', 'aria-hidden': true},
        svg('path', {class: 'grid', d: 'M0 0H100M0 50H100M0 100H100'}),
        lines.map(({style, values}) => svg('g', {class: style}, strokes(values, x, y))),
        ago !== null && svg('path', {class: 'cursor', d: `M${x(ago)} 0V100`}))),
    h('div.axis', h('span', `${duration(span)} ${before}`), h('span', ago ? `at ${duration(ago)} ${before}` : end)));
}

// ceiling returns a round number that is at least n.
function ceiling(n) {
  if (n === 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= n);
}

// strokes leaves a gap where nothing was known.
function strokes(values, x, y) {
  const runs = [[]];
  values.forEach((value, i) => {
    if (value === null) runs.push([]);
    else runs.at(-1).push([x(values.length - 1 - i), y(value)]);
  });
  return runs.filter((run) => run.length > 1).map((run) => [
    svg('path', {class: 'area', d: `M${run.join('L')}V100H${run[0][0]}Z`}),
    svg('path', {class: 'line', d: `M${run.join('L')}`}),
  ]);
}
