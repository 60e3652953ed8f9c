// The result of a trace.

import {fixLine, h, notice, prose} from './dom.js';
import {count, keyText, moment} from './format.js';
import {href} from './route.js';
import {pill} from './states.js';

const tones = {current: 'good', absent: 'calm', 'in-flight': 'info', parked: 'warn', passed: 'calm', unknown: 'warn'};
const toneOf = (verdict) => tones[verdict] ?? 'bad';
const isWrong = ({verdict}) => verdict === 'parked' || toneOf(verdict) === 'bad';

export function traced({trace: t, documents}) {
  const name = `${t.entity} ${keyText(t.key)}`;
  const sinks = t.sinks ?? [];
  const ofTopic = notice(toneOf(t.verdict), `${name}: ${t.verdict}.`, t.explanation, t.fix);
  const ofSinks = sinks.filter(isWrong).map((s) => notice(toneOf(s.verdict), `${name}: ${s.verdict} in sink ${s.sink}.`, s.explanation, s.fix));
  return [
    // What is wrong comes first, so that a topic that is right does not pass for the whole answer.
    isWrong(t) ? [ofTopic, ofSinks] : [ofSinks, ofTopic],
    h('ol.steps',
      step('Audit table', t.auditRows, 'no recent row', (r) => r.relayed,
        (r) => [moment(r.date), `id ${r.auditId}`, r.relayed ? 'relayed' : 'waiting']),
      step('Audit topic', t.auditRecords, 'no recent record', (r) => r.enriched,
        (r) => [moment(r.time), r.reason ?? `id ${r.auditId}`, r.enriched ? 'enriched' : 'waiting']),
      step('Public topic', t.published ? [t.published] : [], 'no record', () => t.verdict === 'current' || t.verdict === 'absent',
        (r) => [moment(r.time), `at ${r.partition}/${r.offset}`, r.error ? 'undecodable' : !documents.topic && 'tombstone'])),
    sinks.length > 0 && h('ul.sinks', sinks.map(inSink)),
    t.deadLetter && h('p.tries',
      `Parked at ${moment(t.deadLetter.at)}, after ${count(t.deadLetter.tries, 'try', 'tries')}: ${t.deadLetter.reason}`),
    t.diff.length > 0 && h('table.diff',
      h('tr', ['Field', 'On the topic', 'In the database'].map((title) => h('th', title))),
      t.diff.map((c) => h('tr', h('td', c.path), h('td', h('del', c.topic)), h('td', h('ins', c.database))))),
    documents.topic && h('details', h('summary', 'The record on the topic'), h('pre', documents.topic)),
    documents.database && h('details', h('summary', 'The entity in the database now'), h('pre', documents.database)),
  ];
}

function inSink(s) {
  return h('li',
    h('p.entry', h('a', {href: href(`sink:${s.sink}`)}, `sink ${s.sink}`), s.where && h('code', s.where), pill(s.verdict, true, toneOf(s.verdict))),
    !isWrong(s) && [h('p.quiet', prose(s.explanation)), fixLine(s.fix)]);
}

const newest = 3;

function step(title, entries, none, passed, cells) {
  const lines = entries.toReversed().map((entry) => h('p.entry', cells(entry).filter(Boolean).map((cell) => h('span', cell))));
  const tone = entries.length === 0 ? 'calm' : entries.every(passed) ? 'good' : 'warn';
  return h(`li.${tone}`,
    h('h3', title),
    lines.length === 0 ? h('p.quiet', none) : lines.slice(0, newest),
    lines.length > newest && h('details', h('summary', `${lines.length - newest} earlier`), lines.slice(newest)));
}
