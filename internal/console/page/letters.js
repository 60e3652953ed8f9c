// A flow's dead letters. Those that have a key invite a trace.

import {h, prose} from './dom.js';
import {integer, keyText, moment} from './format.js';

// dated says when they were counted, unless that was just now.
export function letters({ref, traceable, deadLetters}, dated) {
  const total = deadLetters?.count;
  const heading = h('div.heading',
    h('h2', 'Dead letters'),
    h(`span.pill.${total ? 'warn' : 'calm'}`, total === undefined ? 'unknown' : integer(total)));
  if (total === undefined) return [heading, h('p.empty', 'They have not been counted yet.')];
  if (total === 0) return [heading, h('p.empty', dated ? `Nothing was parked. ${dated}.` : 'Nothing is parked.')];
  const {shown, which} = deadLetters;
  const command = `auditrelay dead-letters list ${ref}`;
  return [
    heading,
    h('p.dated', dated && `${dated}.`),
    h('ul.letters', {tabindex: !traceable && 0}, shown.map(traceable ? parkedKey : parkedRecord)),
    total > shown.length && h('p.empty', prose(`These are the ${which}. \`${command}\` has them all.`)),
  ];
}

function parkedKey(letter) {
  const button = h('button.key', {type: 'button', value: letter.key, title: 'Trace this key'}, keyText(letter.key));
  return h('li', {'data-key': `key ${letter.key}`}, lines(button, letter));
}

function parkedRecord(letter) {
  const {topic, partition, offset} = letter;
  return h('li', lines(h('code', offset < 0 ? `a result for ${topic}` : `${topic} at ${partition}/${offset}`), letter));
}

const lines = (label, {transient, superseded, at, reason}) => [
  h('p.line', label, h('span.quiet', transient && 'will be retried · ', superseded && 'superseded · ', moment(at))),
  h('p.reason', reason),
];
