import type { Row } from '../harness/row.js';
import { cache } from './cache.js';

export const groups: Record<string, Row[]> = { cache };

export const rows = Object.values(groups).flat();
