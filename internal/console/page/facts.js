// The figures beneath a flow's topology. Each kind of flow words its own.

import {h} from './dom.js';

export const facts = ({figures}) => (figures ?? []).map(({label, value, note, warn, progress}) => h(`div.${warn ? 'warn' : ''}`,
  h('dt', label),
  h('dd.value', value, progress !== null && h('progress', {value: progress, max: 1})),
  h('dd.quiet', note)));
