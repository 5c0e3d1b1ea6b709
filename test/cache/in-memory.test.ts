import { useCaches } from '../support/caches.js';
import { behaviour } from './behaviour.js';

behaviour(useCaches('memory'));
