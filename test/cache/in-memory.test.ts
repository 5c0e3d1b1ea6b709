import { useCaches } from '../support/caches.js';
import { behaviour } from './behaviour.js';
import { nesting } from './nesting.js';
import { ownErrors } from './own-errors.js';

const suite = useCaches('memory');
behaviour(suite);
ownErrors(suite);
nesting(suite);
